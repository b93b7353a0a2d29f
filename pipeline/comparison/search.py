"""Runs the experiments and baselines of a comparison on data in memory."""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeline.analysis.comparisons import compute_paired_differences, estimate_mean
from pipeline.analysis.statistics import Estimate
from pipeline.comparison.analysis import ComparisonAnalysis
from pipeline.comparison.config import MULTILINGUAL_MODEL
from pipeline.comparison.encoder_selection import build_pilot_experiments, select_encoders
from pipeline.comparison.verification_analysis import (
    VerificationSummary,
    estimate_against_true_labels,
)
from pipeline.data.corpus import Corpus
from pipeline.data.dataset import Dataset
from pipeline.data.splits import cross_validate_training_rows
from pipeline.experiment.baselines import run_baselines
from pipeline.experiment.config import Config
from pipeline.experiment.context_loader import RunContextLoader
from pipeline.experiment.plan import resolve_baseline, resolve_experiments, update_experiment
from pipeline.experiment.result_files import ExperimentResults
from pipeline.experiment.run_store import RunStore
from pipeline.experiment.runner import ExperimentRunner
from pipeline.experiment.word_vectors import generate_embedding_matrices
from pipeline.inference.model import parse_model_config
from pipeline.report.report_data import ReportData
from pipeline.training.config import ExperimentConfig, VerificationConfig, VerifiedLabel

# With verified labels, their sample limits the precision, so more runs would add little.
VERIFIED_SEED_COUNT = 3
_TRAINING_ROWS_GRID = "training_rows"  # the folds of the training rows, beside a test set


class SearchOutput(NamedTuple):
    results: list[ExperimentResults]
    analysis: ComparisonAnalysis
    has_learned: bool
    verification: VerificationSummary | None = None

    @property
    def selected_experiment(self) -> ExperimentConfig:
        key = self.analysis.selected_entry.model, self.analysis.selected_entry.variant
        return next(
            r.experiment
            for r in self.results
            if (r.experiment.model, r.experiment.objective) == key
        )


class ComparisonSearch:
    """Tunes every objective of `config` on one dataset, and selects the best."""

    def __init__(self, config: Config, dataset: Dataset, corpus: Corpus, store: RunStore) -> None:
        self.config = config
        self.dataset = dataset
        self.corpus = corpus
        self.store = store
        name = dataset.metadata.name
        self.experiments = resolve_experiments(config, {name: dataset.metadata})
        self.loader = RunContextLoader(self._get_inputs, config.run.device)
        self._datasets_by_grid: dict[str, Dataset] = {}
        self._models_with_vectors = {
            e.model for e in self.experiments if parse_model_config(e.network).reads_vectors
        }
        self._corpus_with_vectors = copy(corpus)
        self._coverage = {}
        if self._models_with_vectors:
            matrices = generate_embedding_matrices(config, {("grid", name): corpus})
            self._corpus_with_vectors.vectors, self._coverage[name] = next(matrices)

    def _get_inputs(self, grid: str, dataset_name: str, model: str) -> tuple[Dataset, Corpus]:
        corpus = self._corpus_with_vectors if model in self._models_with_vectors else self.corpus
        return self._datasets_by_grid.get(grid, self.dataset), corpus

    def search_on_given_labels(self) -> SearchOutput:
        """Train, select and score on the labels as they are."""
        experiments = self._select_encoders(self.experiments, self.dataset)
        results = self._train(experiments, self.dataset) + self._fit_baselines(self.dataset)
        analysis = self._analyse(results, self.dataset)
        return SearchOutput(results, analysis, analysis.has_learned)

    def search_on_verified_labels(self, verified: list[VerifiedLabel]) -> SearchOutput:
        """Train and select on corrected labels, and estimate the scores against true labels."""
        metadata = self.dataset.metadata
        dataset = self.dataset.take_runs(
            metadata.fold_count or min(metadata.run_count, VERIFIED_SEED_COUNT)
        )
        experiments = [
            update_experiment(e, verified=verified, verification=VerificationConfig())
            for e in self.experiments
        ]
        results = self._train(self._select_encoders(experiments, dataset), dataset)
        results += [_rescore(baseline, results[0]) for baseline in self._fit_baselines(dataset)]
        analysis = self._analyse(results, dataset)
        output = SearchOutput(results, analysis, analysis.has_learned)

        selected = output.selected_experiment
        unverified = [e for e in self.experiments if e.name == selected.name]
        (control,) = self._train(self._select_encoders(unverified, self.dataset), dataset)
        corrected_count = int(
            np.sum([dataset.targets[label.row] != label.target for label in verified])
        )
        summary = VerificationSummary(len(verified), corrected_count)
        is_sampled = selected.has_verified_sample
        if metadata.test_row_count or is_sampled:
            summary = replace(
                summary, gain=self._estimate_gain(analysis, _rescore(control, results[0]), dataset)
            )
        if metadata.fold_count:
            # Corrected labels are predictable by construction, so they are no evidence of learning.
            has_learned = (
                self._analyse([control], dataset).has_learned
                or analysis.has_learned_verified_labels
            )
            output = output._replace(has_learned=has_learned)
        elif is_sampled:
            dataset = cross_validate_training_rows(self.dataset, self.config.protocol)
            self._datasets_by_grid[_TRAINING_ROWS_GRID] = dataset
            changes = {"grid": _TRAINING_ROWS_GRID, "noise": selected.noise[:1]}
            experiments = [
                e.model_copy(update=changes) for e in experiments if e.model == selected.model
            ]
            analysis = self._analyse(
                self._train(self._select_encoders(experiments, dataset), dataset), dataset
            )
        if analysis.has_verified_sample:
            summary = estimate_against_true_labels(summary, analysis, dataset)
        return output._replace(verification=summary)

    def _select_encoders(
        self, experiments: list[ExperimentConfig], dataset: Dataset
    ) -> list[ExperimentConfig]:
        """Return `experiments` with the encoder's weights, and without a worse encoder's."""
        pilots = build_pilot_experiments(self.config, experiments, dataset.metadata)
        if not pilots:
            return experiments
        piloted_models = {pilot.model for pilot in pilots}
        select_model = MULTILINGUAL_MODEL in piloted_models
        selections = select_encoders(
            self._train(pilots, dataset, "selecting the encoder's weight"),
            dataset.metadata,
            select_model,
        )
        selected = []
        for experiment in experiments:
            if experiment.model in selections:
                weight, weights_by_run = selections[experiment.model]
                experiment = experiment.with_encoder_weight(weight)
                selected.append(experiment.model_copy(update={"encoder_weights": weights_by_run}))
            elif experiment.model not in piloted_models:
                selected.append(experiment)
        return selected

    def _train(
        self, experiments: list[ExperimentConfig], dataset: Dataset, title: str | None = None
    ) -> list[ExperimentResults]:
        """Return the results on the runs that `dataset` has."""
        runner = ExperimentRunner(
            self.loader, self.store, self.config.run, dataset.metadata.run_count
        )
        runner.train_experiments(experiments, title)
        return [runner.get_results(experiment) for experiment in experiments]

    def _fit_baselines(self, dataset: Dataset) -> list[ExperimentResults]:
        if not any(experiment.grid == "grid" for experiment in self.experiments):
            return []
        baseline = resolve_baseline(self.config, dataset.metadata)
        return run_baselines(baseline, dataset, self.corpus, self.config.run)

    def _analyse(self, results: list[ExperimentResults], dataset: Dataset) -> ComparisonAnalysis:
        metadata = {dataset.metadata.name: dataset.metadata}
        return ComparisonAnalysis(
            ReportData.from_results(self.config, metadata, results, coverage=self._coverage)
        )

    def _estimate_gain(
        self, analysis: ComparisonAnalysis, control: ExperimentResults, dataset: Dataset
    ) -> Estimate:
        """Estimate the selected entry's score minus that of `control`, without verified labels."""
        control_entries = self._analyse([control], dataset).report_data.entries
        return estimate_mean(compute_paired_differences(analysis.selected, control_entries))


def _rescore(results: ExperimentResults, reference: ExperimentResults) -> ExperimentResults:
    """Return `results` with the test labels of the same splits in `reference`."""
    reference_runs = {(run.noise, run.run): run for run in reference.runs}
    first_noise_rate = reference.runs[0].noise
    runs = []
    for run in results.runs:
        source = (
            reference_runs.get((run.noise, run.run)) or reference_runs[first_noise_rate, run.run]
        )
        runs.append(run.model_copy(update={"labels": source.labels, "verified": source.verified}))
    return replace(results, runs=runs)
