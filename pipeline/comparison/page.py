"""The report on a user's data: the answer first, the settings last."""

from collections.abc import Iterator

import numpy as np
from pandas import DataFrame

from pipeline.comparison.analysis import ComparisonAnalysis
from pipeline.comparison.answer import format_score_table, render_text
from pipeline.comparison.audit import format_audit_table
from pipeline.comparison.fit import FittedClassifier
from pipeline.inference.abstention import PrecisionCurve
from pipeline.report import tables
from pipeline.report.canvas import create_panels, label_rows, truncate_text
from pipeline.report.document import (
    Block,
    Contents,
    Heading,
    ReportFigure,
    ReportTable,
    format_metric_name,
    format_number,
    format_percent,
)
from pipeline.tasks import TaskType
from pipeline.training.calibration import compute_calibration_error

MAX_CONFUSION_ROWS = 10
MAX_AUDIT_ROWS = 20
WORST_CLASS_COUNT = 15
MAX_TEXT_LENGTH = 300
FIGURE_WIDTH_INCHES = 4.6  # its text is still legible on a phone
_BLUE, _ORANGE = "#0072B2", "#D55E00"


def generate_blocks(fitted: FittedClassifier, answer: list[str]) -> Iterator[Block]:
    """Yield the page's headings, paragraphs, tables and figures, starting with `answer`."""
    analysis = fitted.analysis
    report_data = analysis.report_data
    yield Heading("The answer")
    yield from answer
    yield Contents()
    yield Heading("Every loss")
    if len(analysis.tests_against_ce):
        yield _plot_differences(analysis)
    cells = format_score_table(analysis)
    note = render_text(
        "table",
        verification=fitted.verification,
        folds=analysis.metadata.fold_count,
        entries=report_data.entries,
        task_type=analysis.task_type,
    )
    yield ReportTable("losses", "Scores", cells, note, text_column_count=len(cells.columns) - 3)
    yield Heading("Classes")
    if fitted.verification and analysis.metadata.fold_count:
        yield render_text("corrected_classes")
    yield from _build_class_tables(analysis)
    if analysis.task_type.has_exclusive_classes:
        yield from _build_confusion_tables(analysis)
    yield Heading("Confidence")
    yield _plot_reliability(fitted.reliability_bins, analysis.task_type)
    if analysis.task_type.can_abstain:
        yield _plot_precision(PrecisionCurve(**fitted.predictor.metadata["precision_curve"]))
    if fitted.has_learned:
        yield Heading("Label issues")
        yield _build_audit_preview(fitted)
    yield Heading("Data and settings")
    dev_parts = report_data.config.protocol.dev_parts
    yield from render_text.render_paragraphs(
        "method", metadata=analysis.metadata, verification=fitted.verification, dev_parts=dev_parts
    )
    yield from tables.build_selection_tables(report_data)
    yield from tables.build_provenance_tables(report_data)


def _plot_differences(analysis: ComparisonAnalysis) -> ReportFigure:
    tests = analysis.tests_against_ce.sort_values("score", ascending=False)
    titles = tests.model
    if tests.noise.any():
        titles = titles + ", " + tests.noise.map(format_percent) + " noise"
    groups = dict(sorted(tests.groupby(titles)))
    height = 0.2 * max(map(len, groups.values())) + 0.4
    x_label = f"Difference from ce, in points of {format_metric_name(tests)}"
    figure, panels = create_panels(groups, x_label, "", 1, height)
    figure.set_figwidth(FIGURE_WIDTH_INCHES)
    selected_key = tuple(analysis.selected_entry[["model", "noise", "objective"]])
    for panel, group in zip(panels, groups.values(), strict=True):
        panel.axvline(0, color="black", lw=0.8)
        for index, test in enumerate(group.itertuples()):
            colour = _ORANGE if (test.model, test.noise, test.objective) == selected_key else _BLUE
            fill = colour if test.wins or test.loses else "white"
            margin = test.difference.compute_margin()
            panel.errorbar(test.score, index, xerr=margin, marker="o", ms=5, color=colour, mfc=fill)
        label_rows(panel, list(group.objective))
    return ReportFigure(
        "leads", "Every loss against cross-entropy", figure, render_text("differences")
    )


def _build_class_tables(analysis: ComparisonAnalysis) -> Iterator[ReportTable]:
    classes = analysis.class_scores
    count_title = f"{analysis.task_type.outcome_noun.capitalize()}s"
    cells = DataFrame({"Class": classes.name, count_title: classes.rows.map("{:,.0f}".format)})
    cells[["Recall", "Precision", "F1"]] = classes[["recall", "precision", "f1"]].map(format_number)
    note = render_text("classes")
    if len(cells) > 2 * WORST_CLASS_COUNT:
        title = f"The {WORST_CLASS_COUNT} hardest classes"
        yield ReportTable("worst_classes", title, cells[:WORST_CLASS_COUNT], note)
    yield ReportTable("classes", f"All {len(cells):,} classes", cells, note)


def _build_confusion_tables(analysis: ComparisonAnalysis) -> Iterator[ReportTable]:
    targets, predictions = analysis.outcomes
    errors = DataFrame({"target": targets, "prediction": predictions})[targets != predictions]
    if errors.empty:
        return
    pairs = errors.value_counts()[:MAX_CONFUSION_ROWS].reset_index()
    names = np.array(analysis.metadata.classes, object)
    cells = DataFrame({"Labelled": names[pairs.target], "Predicted": names[pairs.prediction]})
    shares = pairs["count"] / np.bincount(targets)[pairs.target]
    cells["Share of the class"] = shares.map("{:.1%}".format)
    note = "The most frequent first."
    yield ReportTable("confusions", "The most confused classes", cells, note, text_column_count=2)


def _plot_reliability(bins: DataFrame, task_type: TaskType) -> ReportFigure:
    figure, (panel,) = create_panels([""], "Confidence, %", "Correct predictions, %", height=2.6)
    figure.set_figwidth(FIGURE_WIDTH_INCHES)
    panel.plot([0, 100], [0, 100], color="#999999", lw=1)
    sizes = 8 + 250 * bins.rows / bins.rows.sum()
    panel.scatter(bins.confidence, bins.accuracy, sizes, _BLUE, zorder=3, clip_on=False)
    panel.set(xlim=(0, 100), ylim=(0, 100))
    note = render_text("calibration", error=compute_calibration_error(bins), task_type=task_type)
    return ReportFigure("calibration", "Can you trust the probabilities?", figure, note)


def _plot_precision(curve: PrecisionCurve) -> ReportFigure:
    figure, (panel,) = create_panels(
        [""], "Texts that get a label (coverage), %", "Correct labels (precision), %", height=2.6
    )
    figure.set_figwidth(FIGURE_WIDTH_INCHES)
    coverages = 100 * np.array(curve.coverages)
    panel.plot(coverages, 100 * np.array(curve.precisions), color=_BLUE, clip_on=False)
    panel.plot(coverages, 100 * np.array(curve.lower_bounds), color=_BLUE, ls="--", lw=0.8)
    lowest = 100 * min(curve.precisions, default=0)
    panel.set(xlim=(0, 100), ylim=(max(0, lowest - 3), 100))
    return ReportFigure("precision", "What does abstaining gain?", figure, render_text("precision"))


def _build_audit_preview(fitted: FittedClassifier) -> ReportTable:
    top = format_audit_table(fitted.audit[:MAX_AUDIT_ROWS])
    cells = DataFrame(
        {"Text": [truncate_text(text, MAX_TEXT_LENGTH) for text in top.text]}, top.index
    )
    if "token" in top:
        cells["Token"] = top.token
    cells[["Label", "Suggested", "Row"]] = top[["label", "suggested", "row"]].map(str)
    cells["Doubt"] = top.doubt.map("{:.2f}".format)
    return ReportTable(
        "doubts",
        "The most likely label issues",
        cells,
        render_text("audit", verification=fitted.verification),
        text_column_count=len(cells.columns),
    )
