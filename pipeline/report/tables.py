"""Tables that apply to any grid of experiments: scores, selected settings and provenance."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pandas import DataFrame, Series

from pipeline.analysis.comparisons import estimate_entry_means, list_objectives_tied_with_best
from pipeline.analysis.results import (
    CONDITION_COLUMNS,
    compute_mean_ranks,
    compute_mean_scores,
    compute_member_shares,
    filter_rows,
)
from pipeline.report.document import (
    ReportTable,
    format_interval,
    format_metric_name,
    format_number,
    format_p_value,
    format_parameters,
    format_with_margin,
    mark_bold,
    pivot_cells,
)
from pipeline.report.report_data import ReportData
from pipeline.report.text_templates import render_text

BASELINE_TITLES = {"svm": "TF-IDF linear SVM", "majority": "majority class"}
_MEASUREMENT_TITLES = {
    "dev": "Validation",
    "accuracy": "Test",
    "accuracy_last": "Last epoch",
    "macro_f1": "Macro-F1",
    "accuracy_without_overlap": "No overlap",
    "overlap_rows": "Overlap rows",
    "best_epoch": "Best epoch",
    "cpu_seconds": "CPU s",
}
_VARIANT_KEY = [*CONDITION_COLUMNS, "variant"]


def _build_key_cells(entries: DataFrame) -> DataFrame:
    """Return the four text columns that identify each entry."""
    cells = entries[["dataset", "model", "noise_title", "variant"]]
    return cells.set_axis(["Dataset", "Model", "Noise", "Objective"], axis=1)


def describe_collapse(entry: Any) -> str:
    """Return a suffix with the percentage of runs that predict only one class, or "" if none do.

    The majority baseline does so by definition, and gets no suffix.
    """
    if not entry.collapsed or entry.objective in ("majority", BASELINE_TITLES["majority"]):
        return ""
    return f" (collapsed in {entry.collapsed:.0%} of runs)"


def build_score_tables(report_data: ReportData) -> Iterator[ReportTable]:
    """Yield a table of test scores per model and noise condition; leaked datasets are apart."""
    groups = report_data.entries.groupby(["model", "noise_title", "is_leaked"], sort=False)
    for (model, noise, is_leaked), entries in groups:
        name_prefix = "invalid" if is_leaked else "accuracy"
        score_title = f"{'Invalid' if is_leaked else 'Test'} {format_metric_name(entries)}"
        baselines = filter_rows(
            report_data.baselines, noise_title=noise, dataset=list(entries.dataset)
        )
        yield ReportTable(
            f"{name_prefix}_{model}_{noise.replace('%', '').replace(' ', '_')}",
            f"{score_title}, {model} model, {noise} noise",
            _build_score_cells(entries, baselines),
            report_data.render_note("scores", entries),
        )


def _build_score_cells(entries: DataFrame, baselines: DataFrame) -> DataFrame:
    """Return a row per objective and baseline, and a column per dataset."""
    best_objectives = {
        dataset: list_objectives_tied_with_best(dataset_entries)
        for dataset, dataset_entries in entries.groupby("dataset")
    }
    baselines = baselines.assign(objective=baselines.objective.map(BASELINE_TITLES))
    rows = pd.concat([entries, baselines])
    texts = []
    for (_, entry), score in zip(rows.iterrows(), estimate_entry_means(rows), strict=True):
        text = format_with_margin(score) + describe_collapse(entry)
        texts.append(mark_bold(text, entry.objective in best_objectives[entry.dataset]))
    cells = pivot_cells(rows, "objective", "dataset", texts)
    if entries.dataset.nunique() > 1:
        cells["Mean"] = cells.Objective.map(compute_mean_scores(rows)).map(format_number)
        cells["Mean rank"] = cells.Objective.map(compute_mean_ranks(entries)).map(format_number)
    return cells


def build_difference_table(
    report_data: ReportData, tests: DataFrame, name: str, title: str
) -> ReportTable:
    """Tabulate paired `tests`, with intervals, p-values and detectable effects."""
    cells = _build_key_cells(tests)
    cells.loc[tests.entry_count > 1, "Dataset"] = tests.entry_count.map("mean of {}".format)
    differences = tests.difference
    cells["Difference"] = [format_number(difference.mean, "+.2f") for difference in differences]
    intervals = (difference.compute_interval() for difference in differences)
    cells["95% interval"] = [format_interval(low, high, "+.2f") for low, high in intervals]
    cells["p"] = tests.p_value.map(format_p_value)
    cells["Detectable"] = [
        format_number(difference.compute_min_detectable_effect()) for difference in differences
    ]
    note = report_data.render_note("difference_table", report_data.entries)
    return ReportTable(name, title, cells, note, text_column_count=4)


def build_measurement_table(report_data: ReportData) -> ReportTable:
    """Tabulate the mean measurements of every entry, including variants and baselines."""
    entries = report_data.all_entries
    cells = _build_key_cells(entries)
    for column, column_title in _MEASUREMENT_TITLES.items():
        cells[column_title] = entries[column].map(format_number)
    title = "Every experiment: best and last epoch, macro-F1, and accuracy without overlap"
    note = report_data.render_note("measurements", report_data.entries)
    return ReportTable("measures", title, cells, note, text_column_count=4)


def build_selection_tables(report_data: ReportData) -> Iterator[ReportTable]:
    """Yield the settings that validation scores selected and the members of each blend, if any."""
    entries = report_data.entries
    is_searched = entries.records.map(lambda records: len(records[0].tried) > 1)
    is_variant = entries.variant != entries.objective
    tuned_entries = entries.loc[entries.index[is_searched].union(entries.index[is_variant])]
    if not tuned_entries.empty:
        yield _build_selected_settings_table(tuned_entries, report_data.runs)
    is_blend = [bool(report_data.config.get_objective(name).blend) for name in entries.variant]
    if any(is_blend):
        yield _build_blend_table(entries.loc[is_blend])


def _build_selected_settings_table(entries: DataFrame, runs: DataFrame) -> ReportTable:
    runs = entries[_VARIANT_KEY].merge(runs.rename(columns={"objective": "variant"}))
    settings = runs[_VARIANT_KEY].assign(
        Rate=runs.lr.map("{:.3g}".format),
        L2=[f"{trial.train.l2:g}" for trial in runs.trial],
        Parameters=[format_parameters(trial.terms) for trial in runs.trial],
    )
    settings = settings.groupby(_VARIANT_KEY, sort=False).agg(_join_by_frequency)
    cells = _build_key_cells(entries).join(settings.set_axis(entries.index))
    title = "Settings selected on validation scores"
    note = render_text("selected_settings")
    return ReportTable("choices", title, cells, note, text_column_count=7, is_collapsible=True)


def _join_by_frequency(texts: Series) -> str:
    return "; ".join(texts.value_counts().index)


def _build_blend_table(blends: DataFrame) -> ReportTable:
    blend_names = _build_key_cells(blends).apply(" ".join, axis=1)
    shares = compute_member_shares(blends, blend_names)
    cells = shares.map("{:.0%}".format).reset_index(names="Loss")
    return ReportTable("blend_shares", "Each loss's share of a blend", cells, render_text("blend"))


def flatten_mapping(values: dict[str, Any]) -> dict[str, Any]:
    """Flatten nested mappings into one with dotted keys."""
    return dict(pd.json_normalize(values).astype(object).iloc[0])


def build_provenance_tables(report_data: ReportData) -> Iterator[ReportTable]:
    """Yield the tables of data sources, machines and parameters."""
    runs = report_data.runs.dropna(subset="trial")  # baselines have no trial
    yield _build_source_table(report_data)
    yield _build_machine_table(runs)
    yield _build_parameter_table(report_data, runs)


def _build_source_table(report_data: ReportData) -> ReportTable:
    rows = [
        [name, metadata.credit, metadata.checksum[:16]]
        for name, metadata in report_data.metadata.items()
    ]
    cells = DataFrame(rows, columns=["Dataset", "Credit", "Checksum"])
    is_word2vec = report_data.config.vectors.source in ("sample", "googlenews")
    note = render_text("sources", uses_word2vec=bool(report_data.coverage) and is_word2vec)
    return ReportTable("sources", "Data", cells, note, text_column_count=3)


def _build_machine_table(runs: DataFrame) -> ReportTable:
    machines = runs.record.map(lambda run: ", ".join(map(" ".join, run.machine.items())))
    run_counts = machines.value_counts(sort=False).astype(str)
    cells = run_counts.rename_axis("Machine").reset_index(name="Runs")
    return ReportTable("machines", "Hardware and versions", cells, text_column_count=2)


def _build_parameter_table(report_data: ReportData, runs: DataFrame) -> ReportTable:
    """Tabulate the parameters, without the models and objectives that `runs` does not use."""
    values = report_data.config.model_dump(exclude={"run", "fetch", "datasets"}, exclude_none=True)
    for section, used_names in (("models", set(runs.model)), ("objectives", set(runs.objective))):
        values[section] = {
            name: settings for name, settings in values[section].items() if name in used_names
        }
    rows = [
        (key, json.dumps(value, default=np.generic.item))
        for key, value in flatten_mapping(values).items()
    ]
    cells = DataFrame(rows, columns=["Key", "Value"]).query("Value != 'null'")
    return ReportTable("parameters", "Parameters", cells, text_column_count=2, is_collapsible=True)
