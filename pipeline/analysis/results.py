"""Results as two DataFrames: the run table, and the entry table that averages it.

An *entry* is one experiment (dataset, model and objective) at one noise rate and kind.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from numpy import ndarray
from pandas import DataFrame, Series

from pipeline.analysis.statistics import compute_jackknife_pseudo_values
from pipeline.analysis.verified_scores import (
    compute_true_pseudo_values,
    compute_verified_sample_size,
)
from pipeline.common.plugins import METRICS, load_plugin
from pipeline.data.dataset import DatasetMetadata
from pipeline.metrics import Metric
from pipeline.tasks import TaskType
from pipeline.training.config import ExperimentConfig
from pipeline.training.run_result import RunResult

# Objectives are compared where these columns are equal.
CONDITION_COLUMNS = ["dataset", "model", "noise", "noise_kind"]
ENTRY_KEY = [*CONDITION_COLUMNS, "objective"]
_EXPERIMENT_FIELDS = {
    "grid",
    "dataset",
    "model",
    "objective",
    "metric",
    "network",
    "validation_labels",
}


def build_run_table(
    results: Iterable[tuple[ExperimentConfig, list[RunResult]]],
    metadata: Mapping[str, DatasetMetadata],
) -> DataFrame:
    """Build a table with one row per run.

    Args:
        results: Each experiment with its runs.
        metadata: The metadata of each dataset, by name.

    Returns:
        The run's identifiers, its test score in every metric that applies and its other
        measurements, plus `noise_title` (with the kind if there are several), `record` (the
        `RunResult`), `trial` (the selected `TrialConfig`; None for a baseline) and `members` (the
        objective of each run that a blend averages).
    """
    rows = []
    for experiment, runs in results:
        dataset = metadata[experiment.dataset]
        task_type = dataset.load_task_type()
        metrics_by_name = {name: load_plugin(METRICS, name) for name in task_type.list_metrics()}
        for run in runs:
            row = experiment.model_dump(include=_EXPERIMENT_FIELDS)
            row |= dataset.model_dump(include={"is_user_dataset", "is_leaked"})
            row |= {
                "noise": run.noise,
                "noise_kind": run.noise_kind,
                "run": run.run,
                "folds": dataset.fold_count,
            }
            row |= {
                "task_type": task_type,
                "is_time_ordered": dataset.is_time_ordered,
                "accuracy": np.nan,
            }
            for name, metric in metrics_by_name.items():
                row[name] = task_type.compute_score(metric, run.labels, run.predictions)
            row |= _compute_run_measurements(run, task_type, metrics_by_name.get("accuracy"))
            blended_trials = run.chosen if experiment.is_blend else []
            row["members"] = [experiment.trials[item.trial].member for item in blended_trials]
            row["record"] = run
            row["trial"] = experiment.trials[run.trial] if experiment.trials else None
            rows.append(row)
    table = DataFrame(rows)
    table["noise_title"] = (100 * table.noise).map("{:g}%".format)
    if table.noise_kind[table.noise > 0].nunique() > 1:
        table["noise_title"] = (table.noise_title + " " + table.noise_kind).str.strip()
    return table


def _compute_run_measurements(
    run: RunResult, task_type: TaskType, accuracy: Metric | None
) -> dict[str, float]:
    is_unseen = run.repeated == 0
    unseen_accuracy = last_accuracy = np.nan
    if accuracy:
        last_accuracy = task_type.compute_score(accuracy, run.labels, run.predictions_last)
    if accuracy and is_unseen.any():
        unseen_labels = run.labels[is_unseen]
        unseen_accuracy = task_type.compute_score(
            accuracy, unseen_labels, run.predictions[is_unseen]
        )
    return {
        "accuracy_last": last_accuracy,
        "epochs": run.epochs,
        "cpu_seconds": run.cpu_seconds,
        "dev": run.best_dev,
        "best_epoch": run.best_epoch,
        "accuracy_without_overlap": unseen_accuracy,
        "overlap_rows": int(run.repeated.sum()),
        "test_rows": len(run.labels),
        "collapsed": int(run.is_collapsed),
        "lr": run.chosen[0].lr if len(run.chosen) == 1 else np.nan,
    }


def build_entry_table(runs: DataFrame, metric: str | None = None) -> DataFrame:
    """Average the run table into one row per entry.

    Args:
        runs: The result of `build_run_table`.
        metric: The metric of `score`; by default each experiment's own.

    Returns:
        The mean of each measurement, plus `records` (the `RunResult`s), `variant` (a copy of
        `objective`), `terms` (the loss term names; empty for a blend or baseline), `score`, and
        `pseudo_values` and `run_ids`: the arrays of `compute_row_pseudo_values`, from which
        intervals and paired tests are computed.
    """
    runs = runs.assign(variant=runs.objective, metric=metric or runs.metric)
    measurement_columns = runs.select_dtypes("number").columns.drop(["noise", "run", "folds"])
    aggregations: dict[str, str | type] = dict.fromkeys(runs.columns.drop(ENTRY_KEY), "first")
    aggregations |= dict.fromkeys(measurement_columns, "mean")
    aggregations |= {"record": list, "members": "sum"}
    entries = runs.groupby(ENTRY_KEY, sort=False).agg(aggregations).reset_index()
    entries = entries.rename(columns={"record": "records"}).drop(columns="run")
    entries["terms"] = [
        list(trial.terms) if trial and not trial.member else [] for trial in entries.trial
    ]
    arrays = [
        compute_row_pseudo_values(entry.records, entry.task_type, entry.metric, entry.folds)
        for entry in entries.itertuples()
    ]
    entries["pseudo_values"] = [pseudo_values for pseudo_values, _ in arrays]
    entries["run_ids"] = [run_ids for _, run_ids in arrays]
    entries["score"] = [pseudo_values.mean() for pseudo_values in entries.pseudo_values]
    entries["verified_sample_size"] = entries.records.map(compute_verified_sample_size)
    return entries


def compute_row_pseudo_values(
    records: list[RunResult], task_type: TaskType, metric: str, fold_count: int
) -> tuple[ndarray, ndarray]:
    """Compute each test row's jackknife pseudo-value in each round.

    The folds of a round are scored together, since one fold may lack a rare class. Duplicates of a
    text count as one row. If test rows are verified, the values estimate the true score.

    Args:
        records: One entry's runs, ordered by round and then by fold.
        task_type: Counts the outcomes.
        metric: The name of the metric.
        fold_count: Folds per round; 0 for a fixed test set, where each run is a round.

    Returns:
        The pseudo-values in percent and the run that produced each, both of shape (round, row).
    """
    runs_per_round = fold_count or 1
    metric_function = load_plugin(METRICS, metric)
    values_by_round = []
    run_ids_by_round = []
    for start in range(0, len(records), runs_per_round):
        runs = records[start : start + runs_per_round]
        labels = np.concatenate([run.labels for run in runs])
        predictions = np.concatenate([run.predictions for run in runs])
        if any(row.weight for run in runs for row in run.verified):
            row_values = compute_true_pseudo_values(task_type, metric_function, runs, predictions)
        else:
            row_values = compute_jackknife_pseudo_values(
                task_type, metric_function, labels, predictions
            )
        score = row_values.mean()
        _, first_rows, group_indices = np.unique(
            _get_duplicate_group_ids(runs), return_index=True, return_inverse=True
        )
        group_deviations = np.bincount(group_indices, row_values - score)
        values_by_round.append(score + group_deviations * len(first_rows) / len(row_values))
        run_ids = np.repeat([run.run for run in runs], [len(run.labels) for run in runs])
        run_ids_by_round.append(run_ids[first_rows])
    return np.array(values_by_round), np.array(run_ids_by_round)


def _get_duplicate_group_ids(runs: list[RunResult]) -> ndarray:
    """Return an ID per test row of `runs`: its stored group, else its row number or its index."""
    group_ids = np.concatenate([run.groups for run in runs])
    if len(group_ids):
        return group_ids
    row_numbers = np.concatenate([run.rows for run in runs])
    if len(row_numbers):
        return row_numbers
    return np.arange(sum(len(run.labels) for run in runs))


def filter_rows(table: DataFrame, **column_values: object) -> DataFrame:
    """Return the rows where each named column equals its value, or is in it if that is a list."""
    for column, value in column_values.items():
        allowed_values = value if isinstance(value, list) else [value]
        table = table[table[column].isin(allowed_values)]
    return table


def filter_lowest_noise(entries: DataFrame) -> DataFrame:
    """Return the entries of the first noise condition, and so lowest rate, of each experiment."""
    first_titles = entries.groupby(["dataset", "model"]).noise_title.transform("first")
    return entries[entries.noise_title == first_titles]


def filter_ensembles(entries: DataFrame) -> DataFrame:
    """Return the entries whose objective has more than one loss term."""
    return entries[entries.terms.map(len) > 1]


def filter_ensembles_with_ce(entries: DataFrame) -> DataFrame:
    """Return the entries whose objective has ce and at least one other loss term."""
    ensembles = filter_ensembles(entries)
    return ensembles.loc[["ce" in terms for terms in ensembles.terms]]


def select_entries_by_validation(entries: DataFrame, by: list[str]) -> DataFrame:
    """Return the entry with the best validation score in each group of the columns `by`."""
    return entries.loc[entries.groupby(by, sort=False).dev.idxmax()]


def select_objective_by_validation(entries: DataFrame) -> str:
    """Return the objective with the best mean validation score over `entries`."""
    return str(entries.groupby("objective", sort=False).dev.mean().idxmax())


def compute_mean_scores(entries: DataFrame) -> Series:
    """Return each objective's mean score over datasets; NaN if it lacks a dataset."""
    return _pivot_scores(entries).mean(axis=1, skipna=False)


def compute_mean_ranks(entries: DataFrame) -> Series:
    """Return the mean rank over datasets (1 is best) of the objectives that have every dataset."""
    return _pivot_scores(entries).dropna().rank(ascending=False).mean(axis=1)


def _pivot_scores(entries: DataFrame) -> DataFrame:
    """Return scores as (objective, dataset), rounded so that float error does not break ties."""
    return entries.pivot(index="objective", columns="dataset", values="score").round(6)


def compute_member_shares(blends: DataFrame, blend_names: Series) -> DataFrame:
    """Return each objective's fraction of the averaged runs, as (objective, blend name).

    Rows are ordered by decreasing total. `blend_names` is aligned with `blends`.
    """
    members = blends.assign(blend_name=blend_names).explode("members", ignore_index=True)
    shares = pd.crosstab(members.members, members.blend_name, normalize="columns")
    return shares.loc[shares.sum(axis=1).sort_values(ascending=False).index]
