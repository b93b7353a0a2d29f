"""The guide's figures."""

import numpy as np
from matplotlib.patches import Rectangle

from pipeline.analysis.comparisons import estimate_entry_means
from pipeline.analysis.statistics import ALPHA
from pipeline.report.canvas import add_legend, create_panels, label_rows
from pipeline.report.document import ReportFigure, format_metric_name, format_number
from studies.weighting.analysis import GuideAnalysis
from studies.weighting.text_templates import render_text

# Larger differences get the same colour as this one, on which black text is still legible.
MAX_COLOUR_POINTS = 4


def plot_overview(analysis: GuideAnalysis) -> ReportFigure:
    """Plot a heat map of each selected objective's difference from ce in each scenario."""
    recommendations = analysis.recommendations
    objectives = [*dict.fromkeys(item.selected_objective for item in recommendations), "ensemble"]
    figure, (panel,) = create_panels([""], "", height=0.4 * len(recommendations))
    means = [[item.differences[name].mean for name in objectives] for item in recommendations]
    clipped_means = np.clip(means, -MAX_COLOUR_POINTS, MAX_COLOUR_POINTS)
    colour_limit = 1.7 * MAX_COLOUR_POINTS
    panel.imshow(clipped_means, "RdBu", vmin=-colour_limit, vmax=colour_limit, aspect="auto")
    for row, recommendation in enumerate(recommendations):
        for column, objective in enumerate(objectives):
            difference = recommendation.differences[objective]
            weight = "bold" if difference.p_value < ALPHA else "normal"
            text = format_number(difference.mean, "+.1f")
            panel.text(column, row, text, ha="center", va="center", weight=weight)
            if objective == recommendation.recommended_objective:
                panel.add_patch(Rectangle((column - 0.46, row - 0.44), 0.92, 0.88, fill=False))
    column_labels = [
        name.replace("_", "_\n").replace("ensemble", "the papers'\nensemble") for name in objectives
    ]
    row_labels = [
        f"{item.scenario}\n({format_metric_name(item.entries)})" for item in recommendations
    ]
    panel.set_xticks(range(len(objectives)), column_labels)
    label_rows(panel, row_labels, max_length=80)
    panel.tick_params(length=0, labeltop=True, labelbottom=False)
    panel.spines[:].set_visible(False)
    panel.grid(False)
    title = "Points gained over cross-entropy"
    return ReportFigure("overview", title, figure, render_text("overview"))


def plot_gains(analysis: GuideAnalysis) -> ReportFigure:
    """Plot, per dataset, the gain from a better model next to the gain from a better loss."""
    model_gains = analysis.model_gains
    loss_gains = model_gains[["dataset"]].merge(analysis.loss_gains)  # in the same dataset order
    figure, (panel,) = create_panels([""], "Points gained", height=0.27 * len(model_gains))
    for gains, offset, colour, label in (
        (model_gains, -0.2, "#0072B2", "a better model: from ngrams to hybrid"),
        (loss_gains, 0.2, "#E69F00", "a better loss: from ce to the best on validation rows"),
    ):
        estimates = estimate_entry_means(gains)
        positions = np.arange(len(estimates)) + offset
        means = [estimate.mean for estimate in estimates]
        margins = [estimate.compute_margin() for estimate in estimates]
        panel.barh(
            positions, means, 0.4, xerr=margins, error_kw={"lw": 0.7}, fc=colour, label=label
        )
    panel.locator_params(axis="x", nbins=8)
    panel.axvline(0, color="black", lw=0.8)
    groups = model_gains.groupby("dataset", sort=False)
    label_rows(panel, [f"{dataset} ({format_metric_name(group)})" for dataset, group in groups])
    add_legend(figure)
    return ReportFigure("gains", "The two gains, by dataset", figure, render_text("gains"))
