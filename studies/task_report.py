"""Lays out the page of a task type's study: which loss to use, and whether the ensemble helps."""

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from pandas import DataFrame

from pipeline.analysis.comparisons import (
    compute_objective_differences,
    compute_paired_differences,
    estimate_mean,
    run_paired_tests,
)
from pipeline.analysis.results import CONDITION_COLUMNS, filter_rows, select_entries_by_validation
from pipeline.experiment.workspace import Workspace
from pipeline.report.document import (
    Block,
    Contents,
    Heading,
    Page,
    ReportTable,
    format_metric,
    format_number,
    format_percent,
    format_with_interval,
    pivot_cells,
)
from pipeline.report.exports import write_exports
from pipeline.report.report_data import ReportData
from pipeline.report.tables import build_provenance_tables
from pipeline.report.text_templates import TemplateRenderer
from pipeline.report.writers import write_document

CONTROL = "blend_ce"
render_text = TemplateRenderer(Path(__file__).with_suffix(".j2"))


def label_conditions(entries: DataFrame) -> DataFrame:
    """Return `entries` with the column `condition`: the dataset, and any noise rate."""
    suffixes = entries.noise.map(lambda rate: f", {format_percent(rate)} noise" if rate else "")
    return entries.assign(condition=entries.dataset + suffixes)


def build_blocks(report_data: ReportData) -> Iterator[Block]:
    """Yield the page's blocks in order."""
    entries = label_conditions(report_data.entries)
    differences = compute_paired_differences(
        entries[entries.objective != "ce"], filter_rows(entries, objective="ce")
    )
    tests = run_paired_tests(differences, [*CONDITION_COLUMNS, "objective"])
    single_losses = entries[entries.terms.map(len) == 1]
    selected = select_entries_by_validation(single_losses, CONDITION_COLUMNS)
    selected_gain = estimate_mean(
        compute_paired_differences(selected, filter_rows(entries, objective="ce"))
    )
    control_differences = compute_objective_differences(entries, "blend", CONTROL)
    yield from render_text.render_paragraphs(
        "answer",
        single_wins=filter_rows(tests, wins=True, objective=list(single_losses.objective)),
        selected=selected,
        selected_gain=selected_gain,
        ensemble_gain=estimate_mean(filter_rows(differences, objective="ensemble")),
        blend_gain=estimate_mean(filter_rows(differences, objective="blend")),
        gain_over_control=estimate_mean(control_differences),
    )
    yield Contents()
    yield Heading("Scores")
    yield _build_score_table(report_data, entries, "scores", "Test scores")
    if "micro_f1" in entries:
        rescored = label_conditions(report_data.rescore_entries("micro_f1"))
        yield _build_score_table(report_data, rescored, "micro_f1", "The same runs in micro-F1")
    yield _build_difference_table(tests)
    yield Heading("Method")
    task_name = entries.task_type.iloc[0].name
    yield from render_text.render_paragraphs(task_name, config=report_data.config)
    yield Page("details", "Provenance")
    yield from build_provenance_tables(report_data)


def _build_score_table(
    report_data: ReportData, entries: DataFrame, name: str, title: str
) -> ReportTable:
    svm = label_conditions(filter_rows(report_data.baselines, objective="svm"))
    metrics = dict(zip(entries.condition, entries.metric, strict=True))
    svm["score"] = [row[metrics[row["condition"]]] for row in svm.to_dict("records")]
    rows = pd.concat([entries, svm.assign(objective="SVM, without the encoder")])
    cells = pivot_cells(rows, "objective", "condition", rows.score.map(format_number))
    conditions = ", ".join(f"{format_metric(metric)} on {c}" for c, metric in metrics.items())
    note = conditions if len(set(metrics.values())) > 1 else format_metric(entries.metric.iloc[0])
    return ReportTable(name, title, cells, f"Means over seeds, in {note}.")


def _build_difference_table(tests: DataFrame) -> ReportTable:
    texts = tests.difference.map(format_with_interval) + (tests.wins | tests.loses).map(
        {True: " *", False: ""}
    )
    cells = pivot_cells(tests, "objective", "condition", texts)
    return ReportTable("differences", "Differences from ce", cells, render_text("differences"))


def write_study_report(directory: Path) -> None:
    """Write the page and its exports to the reports directory of the study in `directory`."""
    report_data = ReportData.load(Workspace.load(directory / "params.yaml"))
    title = render_text("title", task_title=report_data.entries.task_type.iloc[0].title)
    write_document(title, build_blocks(report_data), directory / "reports")
    write_exports(report_data, directory / "reports", {})


if __name__ == "__main__":
    write_study_report(Path(sys.argv[1]))
