"""Renders the prose of the guide."""

from pathlib import Path

from pandas import DataFrame

from pipeline.analysis.comparisons import (
    compute_objective_differences,
    estimate_mean,
    estimate_objective_difference,
)
from pipeline.report.document import format_metric_name, format_percent
from pipeline.report.text_templates import TemplateRenderer
from studies.weighting.analysis import estimate_gain_over_selection, estimate_gap_to_oracle


def describe_condition(entries: DataFrame) -> str:
    """Describe the dataset, noise rate and metric that `entries` share."""
    entry = entries.iloc[0]
    noise = f" with {format_percent(entry.noise)} of labels wrong" if entry.noise else ""
    return f"{entry.dataset}{noise} ({format_metric_name(entries)})"


render_text = TemplateRenderer(
    Path(__file__).with_name("sentences.j2"),
    compute_objective_differences,
    describe_condition,
    estimate_mean,
    estimate_gain_over_selection,
    estimate_gap_to_oracle,
    estimate_objective_difference,
)
