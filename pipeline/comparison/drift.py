"""Checks whether a dated file's latest rows score lower than shuffled folds would report."""

from dataclasses import replace

import numpy as np
from numpy import ndarray
from pandas import Series

from pipeline.analysis.statistics import compute_jackknife_pseudo_values, estimate_sample_mean
from pipeline.common.errors import UserError
from pipeline.common.plugins import METRICS, load_plugin
from pipeline.data.corpus import Corpus
from pipeline.data.dataset import TEST, TRAIN, UNUSED, Dataset
from pipeline.data.splits import split_dataset
from pipeline.experiment.baselines import run_baselines
from pipeline.experiment.config import Config
from pipeline.experiment.plan import resolve_baseline
from pipeline.report.document import format_metric

MIN_DROP = 1.0  # in points
# A false alarm costs only precision, whereas a missed drop is a wrong estimate.
MIN_Z_SCORE, MIN_Z_SCORE_OF_LAST_FOLD = 1.3, 2.3


def select_splits_by_drift(dataset: Dataset, corpus: Corpus, config: Config) -> Dataset:
    """Return `dataset` with time-ordered folds if the baseline SVM scores lower on them.

    The shuffled folds get as few training rows as those, so that only the order differs. A note
    gives the result.
    """
    metadata = dataset.metadata
    column = metadata.time_column
    try:
        ordered = split_dataset(
            dataset, np.full(len(dataset.targets), TRAIN), "time_ordered", config.protocol
        )
    except UserError as error:
        return _add_note(dataset, f"The score is not checked on the latest rows: {error}.")
    first_ordered = ordered.take_runs(ordered.metadata.fold_count)
    train_count = round(((first_ordered.roles == TRAIN) & dataset.is_text_start).sum(axis=1).mean())
    shuffled = _limit_training_rows(dataset.take_runs(metadata.fold_count), train_count)
    shuffled_values, ordered_values = (
        _score_rows(d, corpus, config) for d in (shuffled, first_ordered)
    )
    last_values = np.where(first_ordered.roles[-1] == TEST, ordered_values, np.nan)

    scores = (
        f"{np.nanmean(ordered_values):.1f} in {format_metric(_select_metric(dataset))} on the "
        "later half of the rows, "
        f"{np.nanmean(last_values):.1f} on the latest, and {shuffled_values.mean():.1f} on "
        "shuffled folds"
    )
    tests = (ordered_values, MIN_Z_SCORE), (last_values, MIN_Z_SCORE_OF_LAST_FOLD)
    if any(_has_drop(shuffled_values, values, dataset.group_ids, z) for values, z in tests):
        note = f"Later rows score lower, so the folds follow column {column!r}: the baseline "
        note += f"scores {scores}. If that order will not matter in use, give --no-time."
        return _add_note(ordered, note)
    return _add_note(
        dataset, f"Column {column!r} shows no clear drop over time: the baseline scores {scores}."
    )


def _select_metric(dataset: Dataset) -> str:
    """Return the task type's metric for classes of equal size, which varies least."""
    return dataset.task_type.select_metric([])


def _add_note(dataset: Dataset, note: str) -> Dataset:
    notes = [*dataset.metadata.split_notes, note]
    return replace(dataset, metadata=dataset.metadata.model_copy(update={"split_notes": notes}))


def _limit_training_rows(dataset: Dataset, count: int) -> Dataset:
    rng = np.random.default_rng(dataset.metadata.seed)
    roles = dataset.roles.copy()
    for run_roles in roles:
        texts = rng.permutation(dataset.text_indices[(run_roles == TRAIN) & dataset.is_text_start])
        run_roles[np.isin(dataset.text_indices, texts[count:])] = UNUSED
    return replace(dataset, roles=roles)


def _score_rows(dataset: Dataset, corpus: Corpus, config: Config) -> ndarray:
    """Return the SVM's pseudo-value per row, or NaN if it has none. For accuracy it is 100 or 0."""
    experiment = resolve_baseline(config, dataset.metadata).model_copy(
        update={"noise": [0.0], "metric": _select_metric(dataset)}
    )
    svm, _ = run_baselines(experiment, dataset, corpus, config.run, "checking the dates")
    values = np.full(len(dataset.targets), np.nan)
    for run in svm.runs:
        values[dataset.get_rows(run.run, TEST)] = compute_jackknife_pseudo_values(
            dataset.task_type, load_plugin(METRICS, experiment.metric), run.labels, run.predictions
        )
    return values


def _has_drop(
    all_values: ndarray, later_values: ndarray, group_ids: ndarray, min_z_score: float
) -> bool:
    """Return whether `later_values`, of some of the same rows, have a clearly lower mean."""
    later_mean = np.nanmean(later_values)
    drop = all_values.mean() - later_mean
    later_deviations = np.nan_to_num(later_values - later_mean) / np.isfinite(later_values).mean()
    group_sums = Series(all_values - all_values.mean() - later_deviations).groupby(group_ids).sum()
    standard_error = (
        estimate_sample_mean(group_sums).standard_error * len(group_sums) / len(all_values)
    )
    return bool(drop > max(MIN_DROP, min_z_score * standard_error))
