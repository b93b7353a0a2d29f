"""The report's machine-readable files: tidy CSVs, and DVC's metrics and plots."""

import json
from collections.abc import Mapping
from pathlib import Path

from pandas import DataFrame, Series

from pipeline.analysis.curves import build_epoch_table, compute_weight_shares
from pipeline.analysis.statistics import Estimate
from pipeline.common import storage
from pipeline.report.method_table import build_method_export
from pipeline.report.report_data import ReportData
from pipeline.report.writers import write_csv
from pipeline.training.config import TrialConfig
from pipeline.training.run_result import RunResult

_FIRST_RUN_COLUMNS = (
    "dataset model objective noise run accuracy accuracy_last macro_f1 epochs cpu_seconds".split()
)
_OMITTED_RUN_COLUMNS = """grid task_type network is_user_dataset is_leaked is_time_ordered folds
    noise_title record trial members""".split()


def write_exports(
    report_data: ReportData, directory: Path, extra_metrics: Mapping[str, float]
) -> None:
    """Write the CSV files of runs, methods, datasets and plots, and metrics.json, to `directory`.

    `extra_metrics` is added to the top level of metrics.json.
    """
    runs = report_data.runs
    is_baseline = runs.model == "baseline"
    write_csv(directory / "results.csv", _build_run_export(runs[~is_baseline]))
    (directory / "baselines.csv").unlink(missing_ok=True)
    if is_baseline.any():
        write_csv(directory / "baselines.csv", _build_run_export(runs[is_baseline]))
    write_csv(directory / "methods.csv", build_method_export(report_data))
    write_csv(directory / "datasets.csv", _build_dataset_export(report_data))

    entries = report_data.first_grid_entries
    metric_names = list(dict.fromkeys(["accuracy", "macro_f1", *entries.metric]))
    mean_scores = entries.groupby("objective", sort=False)[metric_names].mean().round(2)
    write_csv(directory / "plots/accuracy.csv", mean_scores.reset_index())
    write_csv(directory / "plots/epochs.csv", build_epoch_table(entries).round(4))

    differences = {
        test.objective: _serialize_estimate(test.difference)
        for test in report_data.first_grid_tests.itertuples()
    }
    defined_scores = mean_scores.dropna(axis=1, how="all")
    validation_scores = entries.groupby("objective", sort=False).dev.mean().round(2).to_dict()
    metrics = {"validation": validation_scores, **defined_scores.to_dict(), "lead": differences}
    metrics |= extra_metrics
    storage.write_atomically(directory / "metrics.json", json.dumps(metrics, indent=2) + "\n")


def _build_run_export(runs: DataFrame) -> DataFrame:
    validation_scores = runs.pivot(columns="metric", values="dev").add_prefix("dev_")
    other_columns = runs.drop(columns=[*_FIRST_RUN_COLUMNS, *_OMITTED_RUN_COLUMNS, "dev", "metric"])
    shares = [_get_final_weight_shares(run.record, run.trial) for run in runs.itertuples()]
    weights = DataFrame(shares, runs.index).add_prefix("weight_")
    return runs[_FIRST_RUN_COLUMNS].join([validation_scores, other_columns, weights])


def _get_final_weight_shares(run: RunResult, trial: TrialConfig) -> dict[str, float]:
    """Return each term's share of the weight after the last epoch; empty for a single term."""
    if not run.weights or len(trial.terms) <= 1:
        return {}
    final_shares = compute_weight_shares([run])[0, -1]
    return dict(zip(trial.terms, final_shares.round(4), strict=True))


def _build_dataset_export(report_data: ReportData) -> DataFrame:
    return DataFrame(
        {
            "dataset": name,
            "rows": metadata.row_count,
            "classes": len(metadata.classes),
            "tokeniser": metadata.tokeniser,
            "vocabulary": metadata.vocabulary_size,
            "mean_tokens": metadata.mean_tokens,
            "repeats": metadata.duplicate_count,
            "near_repeats": metadata.near_duplicate_count,
            "test_rows": metadata.test_row_count,
            "runs": metadata.run_count,
            "checksum": metadata.checksum,
            "credit": metadata.credit,
        }
        | report_data.coverage.get(name, {})
        for name, metadata in report_data.metadata.items()
    )


def _serialize_estimate(estimate: Estimate) -> dict[str, float]:
    """Return `mean`, and `low` and `high` of the 95% interval if there is one."""
    values = Series([estimate.mean, *estimate.compute_interval()], ["mean", "low", "high"])
    return dict(values.dropna().round(2).to_dict())
