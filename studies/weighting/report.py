"""Lays out the guide, "Which loss should I use?"."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pipeline.analysis.comparisons import estimate_mean
from pipeline.experiment.workspace import Workspace
from pipeline.report.document import Block, Contents, Heading, Link, Page
from pipeline.report.exports import write_exports
from pipeline.report.report_data import ReportData
from pipeline.report.tables import build_provenance_tables
from pipeline.report.writers import write_document
from studies.weighting import figures, tables, verification
from studies.weighting.analysis import GuideAnalysis, filter_by_development
from studies.weighting.text_templates import render_text

STUDY_DIRECTORY = Path(__file__).parent
BLEND_TARGETS = {"max_gap": 0.3, "min_gain": 1.5}  # in points; set before these runs


def build_blocks(report_data: ReportData) -> Iterator[Block]:
    """Yield the guide's blocks in order."""
    is_verified = report_data.runs.grid == verification.GRID
    analysis = GuideAnalysis(replace(report_data, runs=report_data.runs[~is_verified]))
    accuracy_entries = analysis.entries_by_metric["accuracy"]
    yield from render_text.render_paragraphs("opening", entries=accuracy_entries)
    verified_data = replace(report_data, runs=report_data.runs[is_verified])
    verification_gains = {
        metric: verification.estimate_method_gains(verified_data, metric)["label_model"]
        for metric in analysis.entries_by_metric
    }
    yield tables.build_recommendation_table(analysis, verification_gains)
    yield figures.plot_overview(analysis)
    yield Contents()

    yield Heading("What validation rows miss")
    yield render_text("best_on_test", recommendations=analysis.recommendations)

    yield from verification.generate_verification_blocks(verified_data)

    yield Heading("A better model, or a better loss?")
    model_gain = estimate_mean(analysis.model_gains)
    loss_gain = estimate_mean(analysis.loss_gains)
    yield render_text("model_or_loss", model_gain=model_gain, loss_gain=loss_gain)
    yield figures.plot_gains(analysis)
    yield tables.build_paper_comparison_table(analysis)
    yield Link("The reproduction", "../../../reports", "has our own runs of the paper's CNNs.")

    yield Heading("If you do not know your data: blend")
    held_out_entries = {
        metric: filter_by_development(entries, is_development=False)
        for metric, entries in analysis.entries_by_metric.items()
    }
    yield from render_text.render_paragraphs(
        "blend", held_out=held_out_entries, targets=BLEND_TARGETS
    )
    held_out_table, development_table = tables.build_blend_tables(analysis)
    yield held_out_table

    yield Heading("Does it carry over to other models?")
    yield from render_text.render_paragraphs("transfer", tests=analysis.transfer_tests)
    yield from tables.build_transfer_tables(analysis)

    yield Heading("Learned weights")
    yield from render_text.render_paragraphs("weightings", entries=accuracy_entries)

    yield Heading("Method and limits")
    yield from render_text.render_paragraphs(
        "method", entries=accuracy_entries, config=report_data.config
    )

    yield Page("details", "Every loss, every dataset, and provenance")
    yield Contents()
    yield Heading("Every loss and weighting")
    yield from tables.build_difference_tables(analysis)
    yield development_table
    yield from tables.build_dataset_score_tables(analysis)
    yield Heading("Provenance")
    yield from build_provenance_tables(report_data)


def write_study_report() -> None:
    """Write the guide and its exports to the study's reports directory."""
    report_data = ReportData.load(Workspace.load(STUDY_DIRECTORY / "params.yaml"))
    write_document(
        "Which loss should I use?", build_blocks(report_data), STUDY_DIRECTORY / "reports"
    )
    write_exports(report_data, STUDY_DIRECTORY / "reports", {})


if __name__ == "__main__":
    write_study_report()
