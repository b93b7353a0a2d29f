"""From labelled texts to a tuned, selected and calibrated model. It writes no output."""

from dataclasses import asdict, dataclass, replace

import numpy as np
from pandas import DataFrame

from pipeline.comparison.analysis import ComparisonAnalysis
from pipeline.comparison.audit import build_audit_table
from pipeline.comparison.drift import select_splits_by_drift
from pipeline.comparison.refit import refit_model
from pipeline.comparison.search import ComparisonSearch
from pipeline.comparison.user_data import UserDataset
from pipeline.comparison.verification_analysis import VerificationSummary
from pipeline.comparison.verified_table import VerifiedTable, match_verified_rows
from pipeline.data.corpus import CacheLocation, Corpus
from pipeline.data.dataset import Dataset
from pipeline.data.prepare import prepare_dataset
from pipeline.data.sampling import compute_sampling_weights
from pipeline.experiment.config import Config
from pipeline.experiment.result_files import ExperimentResults
from pipeline.experiment.run_store import RunStore
from pipeline.inference.abstention import PrecisionCurve
from pipeline.inference.model import parse_model_config
from pipeline.inference.saved_model import SavedModel
from pipeline.inference.scope import compute_familiarity, fit_scope_threshold
from pipeline.predict import Predictor
from pipeline.training.calibration import compute_reliability_bins, fit_calibration
from pipeline.training.config import VerifiedLabel
from pipeline.training.context import RunContext


@dataclass(frozen=True)
class FittedClassifier:
    """What `fit_classifier` returns."""

    predictor: Predictor  # trained on all training rows
    analysis: ComparisonAnalysis  # the scores of every objective and baseline
    results: list[ExperimentResults]
    has_learned: bool  # whether it is significantly better than chance
    verification: VerificationSummary | None
    audit: DataFrame  # a row per training row, the most likely label issue first
    reliability_bins: DataFrame  # of the out-of-fold probabilities
    encoder_weight: float | None = None  # if it was selected or set


def fit_classifier(
    data: UserDataset,
    config: Config,
    store: RunStore | None = None,
    embedding_cache: CacheLocation = "disk",
) -> FittedClassifier:
    """Search every objective, select one on validation scores, refit it and calibrate it.

    Args:
        data: The labelled texts, with any verified labels.
        config: The parameters, from `build_comparison_config`.
        store: Receives each finished run, and supplies those of an earlier call.
        embedding_cache: Where an encoder's vectors are kept. With "memory" and no `store`,
            nothing is written.
    """
    dataset, corpus = prepare_dataset(data.name, data.raw, config.protocol)
    corpus.embedding_cache = embedding_cache
    verified = _index_verified_labels(data.verified, dataset, corpus) if data.verified else []
    metadata = dataset.metadata
    if metadata.time_column and metadata.fold_count and not metadata.is_time_ordered:
        dataset = select_splits_by_drift(dataset, corpus, config)
    search = ComparisonSearch(config, dataset, corpus, store or RunStore())
    output = (
        search.search_on_verified_labels(verified) if verified else search.search_on_given_labels()
    )

    context = _remove_unused_encoder(search.loader.create_context(output.selected_experiment))
    refit = refit_model(context, output.analysis.selected_entry.records, config.run)
    held_out = refit.held_out
    task_type = dataset.task_type
    offsets = context.fit_offsets(held_out.rows, held_out.scores)
    scores = held_out.scores
    correctness = held_out.correctness
    if offsets is not None:
        scores = scores + offsets.astype(scores.dtype)
        indicators = task_type.build_indicators(held_out.targets, context.class_count)
        correctness = indicators[np.arange(len(scores)), scores.argmax(axis=1)]
    calibration = fit_calibration(
        task_type, scores, held_out.coverage, held_out.targets, correctness
    )
    probabilities = calibration.compute_probabilities(task_type, scores, held_out.coverage)
    confidence = probabilities.max(axis=1)
    familiarity = compute_familiarity(held_out.similarities, scores, held_out.coverage)
    scope_threshold = fit_scope_threshold(familiarity)
    is_in_scope = (familiarity >= scope_threshold) & (held_out.coverage > 0)
    error_weight = len(scores) / len(verified) if context.experiment.has_verified_sample else 1
    precision_curve = PrecisionCurve.fit(confidence, correctness, is_in_scope, error_weight)
    if not task_type.has_exclusive_classes:  # every label's probability is a prediction
        confidence = probabilities.ravel()
        correctness = held_out.targets[:, : context.class_count].ravel()
    elif task_type.outcome_noun == "span":  # the many tokens outside entities would hide the rest
        is_entity = scores.argmax(axis=1) != context.class_counts.argmax()
        confidence = confidence[is_entity | ~is_entity.any()]
        correctness = correctness[is_entity | ~is_entity.any()]
    experiment = context.experiment
    model_metadata = {
        "model": experiment.model,
        "objective": experiment.objective,
        "network": parse_model_config(experiment.network).prepare_for_saving().model_dump(),
        "task_type": metadata.task_type,
        "classes": [data.labels_by_class[name] for name in metadata.trained_classes],
        "tokeniser": corpus.tokeniser,
        "text_column": data.text_column,
        "reading": data.reading_options or {},
        "audited_row_count": len(refit.label_probabilities),
        "offsets": None if offsets is None else offsets.tolist(),
        "calibration": asdict(calibration),
        "scope_threshold": scope_threshold,
        "precision_curve": asdict(precision_curve),
        "estimate": asdict(output.analysis.score) | {"metric": experiment.metric},
    }
    predictor = Predictor.from_saved_model(
        SavedModel(refit.model.arrays, refit.model.metadata | model_metadata)
    )

    audit = build_audit_table(
        dataset, corpus, refit.label_probabilities, predictor.classes, verified, output.has_learned
    )
    return FittedClassifier(
        predictor,
        output.analysis,
        output.results,
        output.has_learned,
        output.verification,
        audit,
        compute_reliability_bins(confidence, correctness),
        output.selected_experiment.trials[0].train.encoder_weight,
    )


def _remove_unused_encoder(context: RunContext) -> RunContext:
    """Return the context of `ngrams` if the encoder's weight is 0, so that `predict` needs none."""
    network = context.experiment.network
    if network["kind"] != "hybrid" or any(
        t.train.encoder_weight != 0 for t in context.experiment.trials
    ):
        return context
    network = {"kind": "ngrams", "min_documents": network["min_documents"]}
    return replace(context, experiment=context.experiment.model_copy(update={"network": network}))


def _index_verified_labels(
    table: VerifiedTable, dataset: Dataset, corpus: Corpus
) -> list[VerifiedLabel]:
    """Return the validated rows of `table` as row and class indices, with sampling weights."""
    rows = dataset.list_audited_rows().tolist()
    row_by_number = dict(zip(dataset.row_numbers[rows].tolist(), rows, strict=True))
    text_by_number = {number: corpus.texts[row] for number, row in row_by_number.items()}
    targets = match_verified_rows(table, text_by_number, dataset.metadata.trained_classes)
    rounds = np.array([row.round for row in table.rows])
    weights = compute_sampling_weights(
        rounds, np.array([row.probability for row in table.rows]), len(rows)
    )
    return sorted(
        VerifiedLabel(row_by_number[row.number], target, round(float(weight), 4))
        for row, target, weight in zip(table.rows, targets, weights, strict=True)
    )
