"""Report sections that apply to any grid of experiments."""

from collections.abc import Iterator

from pipeline.analysis.comparisons import (
    compute_differences_from_reference,
    estimate_mean,
    has_standard_errors,
    run_paired_tests,
)
from pipeline.analysis.results import ENTRY_KEY, filter_rows, select_objective_by_validation
from pipeline.report import figures, tables
from pipeline.report.document import Block, Heading
from pipeline.report.report_data import ReportData
from pipeline.report.text_templates import render_text


def render_pooled_summary(report_data: ReportData) -> str:
    """Render the paragraph that says which objectives beat the reference, over all datasets."""
    entries = report_data.entries
    best_objective = select_objective_by_validation(entries)
    return render_text(
        "answer",
        entries=entries,
        reference=report_data.reference,
        tests=report_data.pooled_tests,
        is_testable=has_standard_errors(report_data.pooled_tests),
        best_objective=best_objective,
        best_score=estimate_mean(filter_rows(entries, objective=best_objective)),
    )


def build_detail_sections(report_data: ReportData) -> Iterator[Block]:
    """Yield the sections on scores, training and provenance."""
    entries = report_data.entries
    devices = sorted({run.machine["device"] for records in entries.records for run in records})
    yield Heading("Scores and differences")
    yield render_text("method", entries=entries, devices=devices)
    yield from tables.build_score_tables(report_data)
    yield from _build_difference_blocks(report_data)
    yield from figures.plot_scores_by_noise(report_data)
    yield tables.build_measurement_table(report_data)
    yield from tables.build_selection_tables(report_data)
    yield Heading("Training")
    yield from figures.plot_term_weights(report_data)
    yield from figures.plot_learning_curves(report_data)
    yield figures.plot_cpu_time(report_data)
    yield Heading("Provenance")
    yield from tables.build_provenance_tables(report_data)


def _build_difference_blocks(report_data: ReportData) -> Iterator[Block]:
    tests = run_paired_tests(
        compute_differences_from_reference(report_data.entries, report_data.reference), ENTRY_KEY
    )
    if tests.empty:
        return
    for grid_name, grid_tests in tests.groupby("grid", sort=False):
        yield figures.plot_differences(report_data, str(grid_name), grid_tests)
    title = f"Differences from {report_data.reference}"
    pooled_tests = report_data.pooled_tests
    if 0 < len(pooled_tests) < len(tests):
        yield tables.build_difference_table(
            report_data, pooled_tests, "leads_pooled", f"{title}, means over datasets"
        )
    yield tables.build_difference_table(report_data, tests, "leads", title)
