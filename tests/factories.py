"""Synthetic results with known accuracies, for testing reports."""

import numpy as np
from pandas import DataFrame

from pipeline.analysis.results import build_run_table
from pipeline.data.dataset import DatasetMetadata
from pipeline.experiment.plan import resolve_experiments
from pipeline.report.report_data import ReportData
from pipeline.training.run_result import RunResult
from tests.conftest import create_config

SMALL = "grid.datasets=[mr,sst1,sst2]", "grid.models=[static]", "linear.datasets=[spam]"


def create_metadata(config, rows=2000, is_user_dataset=False, class_counts=(900, 900)):
    """Return metadata by dataset name, with `rows` test rows per run."""
    metadata = {}
    for name in dict.fromkeys(experiment.dataset for experiment in config.list_experiments()):
        has_test_set = name.startswith("sst")
        metadata[name] = DatasetMetadata(
            name=name, is_user_dataset=is_user_dataset, tokeniser="kim",
            classes=list(map(str, range(len(class_counts)))), class_counts=class_counts,
            row_count=10 * rows, vocabulary_size=99, mean_tokens=9.5, duplicate_count=1,
            test_row_count=rows if has_test_set else 0,
            run_count=config.protocol.seeds if has_test_set else config.protocol.folds,
            checksum="0" * 64, credit="invented", notes=[],
        )  # fmt: skip
    return metadata


def plan_experiments(config, **metadata):
    return resolve_experiments(config, create_metadata(config, **metadata))


def create_report_data(
    *changes,
    accuracy=None,
    dev=None,
    weights=None,
    seconds=None,
    devices=None,
    config=None,
    **metadata,
):
    """Return report data whose values the keyword functions give.

    By default the validation scores (`dev`) rank the objectives in the reverse order of their test
    scores, so that selecting on test scores would show.
    """
    config = config or create_config(*SMALL, *changes)
    accuracy = accuracy or (lambda experiment, noise, run: 70)
    dev = dev or (lambda experiment, noise, run: 130 - accuracy(experiment, noise, run))
    weights = weights or (lambda run: [0.1, 0.8, 0.1])
    seconds = seconds or (lambda objective, epoch: 1.0)
    row_count = metadata.get("rows", 2000)
    metadata = create_metadata(config, **metadata)
    rows = np.arange(row_count)
    labels = rows % 2

    def create_predictions(score):
        return np.where(rows < row_count * score / 100, labels, 1 - labels)

    def create_run(experiment, noise, kind, run):
        term_count = len(experiment.trials[0].terms)
        final_weights = [*weights(run), *[0] * term_count][:term_count]
        validation_score = dev(experiment, noise, run)
        return RunResult(
            run=run, noise=noise, noise_kind=kind, train_rows=9 * row_count,
            cpu_seconds=1.5, best_epoch=2,
            dev=[20, validation_score], weights=[[1] * term_count, final_weights],
            labels=labels, repeated=rows == 0,
            predictions=create_predictions(accuracy(experiment, noise, run)),
            dev_rows=rows, dev_labels=labels, dev_predictions=create_predictions(validation_score),
            chosen=[(0, 0.1)], machine={"device": (devices or {}).get(experiment.objective, "cpu")},
        )  # fmt: skip

    results = []
    timing = []
    for experiment in resolve_experiments(config, metadata):
        run_indices = range(metadata[experiment.dataset].run_count)
        runs = [
            create_run(experiment, *condition, run)
            for condition in experiment.list_noise_conditions()
            for run in run_indices
        ]
        results.append((experiment, runs))
        if experiment.model == "static":
            row = experiment.model_dump(include={"dataset", "model", "objective"})
            timing.append(row | {"seconds": [seconds(experiment.objective, e) for e in range(5)]})
    return ReportData(config, metadata, build_run_table(results, metadata), DataFrame(timing))


def create_scorer(deviation=0.0, **scores):
    """Return a scorer that gives 70, or an objective's value in `scores` ± `deviation`."""

    def get_score(experiment, noise, run):
        if experiment.objective not in scores:
            return 70
        return scores[experiment.objective] + deviation * (-1) ** run

    return get_score
