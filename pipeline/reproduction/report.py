"""Lays out the reproduction report."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from pandas import Series

from pipeline.analysis.comparisons import compute_objective_differences, estimate_mean
from pipeline.analysis.results import filter_rows
from pipeline.report import sections
from pipeline.report.document import Block, Contents, Heading, Page, ReportFigure
from pipeline.report.exports import write_exports
from pipeline.report.method_table import build_method_tables
from pipeline.report.report_data import ReportData
from pipeline.report.writers import write_csv, write_document
from pipeline.reproduction import figures, tables
from pipeline.reproduction.analysis import ReproductionAnalysis
from pipeline.reproduction.caveats import DEFAULT_CONFIG, enable_caveats
from pipeline.reproduction.claims import NOT_RUN, REPRODUCED
from pipeline.reproduction.published import compute_published_difference, filter_paper_entries
from pipeline.reproduction.sensitivity_analysis import (
    ENSEMBLE_DIFFERENCE_KEY,
    build_sensitivity_blocks,
    is_default_grid,
)
from pipeline.reproduction.studies import STUDY_LINKS, StudyResults
from pipeline.reproduction.text_templates import render_text

TITLE = "Reproducing two papers on ensembles of loss functions"
TITLE_WITHOUT_CLAIMS = "Losses compared under the papers' protocol"


def write_report(
    report_data: ReportData, directory: Path, studies: StudyResults | None = None
) -> list[str]:
    """Write the report in every format to `directory`, and return its opening paragraphs.

    With `studies`, the report links to both studies and quotes the results with scaled terms.
    """
    enable_caveats(report_data)
    analysis = ReproductionAnalysis(report_data)
    has_verdicts = (analysis.claims.verdict != NOT_RUN).any()
    scaled_results = studies.scaled_results if studies and is_default_grid(report_data) else None

    summary = _render_summary(analysis, scaled_results)
    answer = _render_result_paragraphs(report_data)
    paper_objectives = DEFAULT_CONFIG.linear.objectives
    has_other_objectives = not report_data.entries.objective.isin(paper_objectives).all()
    leads_with_methods = has_other_objectives or not has_verdicts
    if leads_with_methods:
        # The grid asks a question that the papers do not, so its answer precedes the verdicts.
        summary += answer
        answer = []

    opening: list[Block] = [*summary, Contents()]
    if studies:
        opening += STUDY_LINKS
    blocks = chain[Block](
        opening,
        _build_method_section(report_data) if leads_with_methods else [],
        _build_verdict_sections(analysis, answer, scaled_results) if has_verdicts else (),
        _build_paper_sections(report_data),
        [Page("details", "Every score, training curves and provenance"), Contents()],
        [] if leads_with_methods else _build_method_section(report_data),
        _build_detail_sections(report_data),
    )
    write_document(TITLE if has_verdicts else TITLE_WITHOUT_CLAIMS, blocks, directory)
    write_csv(directory / "claims.csv", analysis.claims)
    write_exports(report_data, directory, _compute_extra_metrics(analysis))
    return summary


def _render_summary(analysis: ReproductionAnalysis, scaled_results: Series | None) -> list[str]:
    differences = filter_rows(analysis.static_differences, objective="ensemble")
    published_difference = None
    if not differences.empty:
        published_difference = compute_published_difference(differences, "ensemble")
    scaled_difference = None if scaled_results is None else scaled_results[ENSEMBLE_DIFFERENCE_KEY]
    verdicts = analysis.claims.verdict
    return render_text.render_paragraphs(
        "summary",
        difference=analysis.mean_static_differences.get("ensemble"),
        published_difference=published_difference,
        scaled_difference=scaled_difference,
        dataset_count=len(differences),
        verdict_counts=verdicts[verdicts != NOT_RUN].value_counts(),
    )


def _render_result_paragraphs(report_data: ReportData) -> list[str]:
    tests = filter_rows(report_data.pooled_tests, objective="ensemble")
    ensemble_paragraphs = render_text.render_paragraphs(
        "ensemble_differences", tests=tests, reference=report_data.reference
    )
    return [sections.render_pooled_summary(report_data), *ensemble_paragraphs]


def _build_method_section(report_data: ReportData) -> Iterator[Block]:
    yield Heading("Methods by dataset and noise")
    yield from build_method_tables(report_data)


def _build_verdict_sections(
    analysis: ReproductionAnalysis, answer: list[str], scaled_results: Series | None
) -> Iterator[Block]:
    yield Heading("The verdicts")
    yield tables.build_verdict_table(analysis.claims)
    yield from answer
    if not filter_paper_entries(analysis.report_data.entries, "cnn").empty:
        yield Heading("What the verdicts rest on")
        yield from build_sensitivity_blocks(analysis, scaled_results)


def _build_paper_sections(report_data: ReportData) -> Iterator[Block]:
    yield Heading("Data, models and losses")
    yield tables.build_dataset_table(report_data)
    for name, metadata in report_data.metadata.items():
        if metadata.notes:
            yield f"Reading {name}: {'; '.join(metadata.notes)}."
    yield tables.build_model_table(report_data)
    yield from figures.plot_loss_curves(report_data)
    if not filter_paper_entries(report_data.entries, "cnn").empty:
        yield Heading("The CNN paper")
        yield render_text("cnn_citation")
        yield from tables.build_cnn_paper_tables(report_data)
    if not filter_paper_entries(report_data.entries, "noise").empty:
        yield Heading("The noise paper")
        yield render_text("noise_citation")
        yield from tables.build_noise_paper_tables(report_data)


def _build_detail_sections(report_data: ReportData) -> Iterator[Block]:
    """Yield the general sections, with the CNN paper's number on the figure of final weights."""
    for block in sections.build_detail_sections(report_data):
        if isinstance(block, ReportFigure) and block.name == "final_weights":
            block.title = f"Figure 4. {block.title}"
        yield block


def _compute_extra_metrics(analysis: ReproductionAnalysis) -> dict[str, float]:
    """Return the reproduction's own keys of metrics.json."""
    metrics = {}
    tests = filter_rows(analysis.report_data.first_grid_tests, objective="ensemble")
    if not tests.empty:
        metrics["ensemble_lead"] = round(tests.difference.item().mean, 2)
    entries = analysis.report_data.entries
    max_rate = entries.noise.max()
    differences = compute_objective_differences(filter_rows(entries, noise=max_rate), "ensemble")
    if max_rate > 0 and not differences.empty:
        metrics["noisy_lead"] = round(estimate_mean(differences).mean, 2)
    metrics["claims_reproduced"] = int((analysis.claims.verdict == REPRODUCED).sum())
    return metrics
