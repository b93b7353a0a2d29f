"""The table that a paper on a loss needs: methods by dataset, noise kind and noise rate."""

from collections.abc import Iterator

from pandas import DataFrame

from pipeline.analysis.comparisons import list_objectives_tied_with_best
from pipeline.analysis.results import CONDITION_COLUMNS, filter_rows
from pipeline.report.document import (
    ReportTable,
    format_metric_name,
    format_number,
    mark_bold,
    pivot_cells,
)
from pipeline.report.report_data import ReportData
from pipeline.report.tables import describe_collapse

TIE_MARK = "†"
_EXPORTED_COLUMNS = """dataset model noise_kind noise objective metric validation_labels run_count
    dev score standard_deviation is_best is_tied""".split()


def summarize_methods(report_data: ReportData) -> DataFrame:
    """Return the entries with `run_count`, `standard_deviation`, `is_best` and `is_tied`."""
    entries = filter_rows(report_data.entries, is_leaked=False).copy()
    key = [*CONDITION_COLUMNS, "variant"]
    runs = report_data.runs.assign(variant=report_data.runs.objective)
    runs["score"] = [run[run["metric"]] for run in runs.to_dict("records")]
    spreads = runs.groupby(key).score.agg(run_count="size", standard_deviation="std")
    entries = entries.join(spreads, on=key)
    conditions = entries.groupby(CONDITION_COLUMNS, sort=False)
    entries["is_best"] = entries.score.round(6) == conditions.score.transform("max").round(6)
    entries["is_tied"] = False
    for _, condition in conditions:
        is_tied = condition.objective.isin(list_objectives_tied_with_best(condition))
        entries.loc[condition.index, "is_tied"] = is_tied
    return entries


def build_method_export(report_data: ReportData) -> DataFrame:
    """Return the rows of methods.csv."""
    table = summarize_methods(report_data)[_EXPORTED_COLUMNS].round(3)
    return table.rename(columns={"dev": "validation", "score": "mean"})


def build_method_tables(report_data: ReportData) -> Iterator[ReportTable]:
    """Yield a table per model. Its columns are the noise conditions or, with one, the datasets."""
    for model, entries in summarize_methods(report_data).groupby("model", sort=False):
        texts = []
        for entry in entries.itertuples():
            text = format_number(entry.score)
            text += f" ± {entry.standard_deviation:.1f}" if entry.run_count > 1 else ""
            text += TIE_MARK if entry.is_tied and not entry.is_best else ""
            texts.append(mark_bold(text + describe_collapse(entry), entry.is_best))
        has_conditions = entries.noise_title.nunique() > 1
        if has_conditions:
            rows = entries.assign(
                key=entries.dataset + " " + entries.objective,
                title=entries.noise_title.where(entries.noise > 0, "No added noise"),
            )
            cells = pivot_cells(rows, "key", "title", texts)
            cells.insert(0, "Dataset", cells.Key.str.rsplit(" ", n=1).str[0])
            cells.insert(1, "Objective", cells.pop("Key").str.rsplit(" ", n=1).str[1])
        else:
            cells = pivot_cells(entries, "objective", "dataset", texts)
        has_shared_noise = entries.noise.any() and not has_conditions
        noise = f", {entries.noise_title.iloc[0]} noise" if has_shared_noise else ""
        yield ReportTable(
            f"methods_{model}",
            f"Test {format_metric_name(entries)} of every method, {model} model{noise}",
            cells,
            report_data.render_note("methods", entries, states_protocol=True),
            text_column_count=1 + has_conditions,
            is_main_result=True,
        )
