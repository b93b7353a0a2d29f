"""Formats a comparison's answer and its table of scores."""

import json
import math
import re
from pathlib import Path

from pandas import DataFrame, Series

from pipeline.common.plugins import TERMS, load_plugin
from pipeline.comparison.analysis import ComparisonAnalysis
from pipeline.comparison.fit import FittedClassifier
from pipeline.data.dataset import DatasetMetadata
from pipeline.losses.decorators import get_required_inputs
from pipeline.report.document import (
    BLANK,
    Code,
    format_metric_name,
    format_number,
    format_parameters,
    format_percent,
)
from pipeline.report.tables import BASELINE_TITLES, describe_collapse
from pipeline.report.text_templates import TemplateRenderer
from pipeline.training.config import TrialConfig

render_text = TemplateRenderer(Path(__file__).with_name("templates") / "sentences.j2")
CODE_MARKER = "§"  # starts a paragraph of the template that is code
MAX_INLINE_CLASS_COUNTS = 12  # more would not fit a line
MAX_SUMMARY_OBJECTIVES = 4  # per model and noise rate, in the terminal


def format_answer_paragraphs(fitted: FittedClassifier) -> list[str]:
    """Return the answer's paragraphs. Those that are Python code are `Code` strings."""
    analysis = fitted.analysis

    def describe_objective(entry: Series) -> str:
        """Return its name, with the parameters that were selected."""
        terms = analysis.get_most_frequent_trial(entry).terms if entry.terms else {}
        parameters = format_parameters(terms)
        return f"{entry.objective} ({parameters})" if parameters else str(entry.objective)

    def format_code(entry: Series) -> str:
        return format_loss_code(analysis.get_most_frequent_trial(entry), analysis.metadata)

    paragraphs = render_text.render_paragraphs(
        "answer",
        analysis=analysis,
        audit=fitted.audit,
        encoder_weight=fitted.encoder_weight,
        has_learned=fitted.has_learned,
        verification=fitted.verification,
        describe_objective=describe_objective,
        format_code=format_code,
        is_metric_automatic=analysis.report_data.config.protocol.metric == "auto",
    )
    return [Code(text[1:]) if text.startswith(CODE_MARKER) else text for text in paragraphs]


def format_loss_code(trial: TrialConfig, metadata: DatasetMetadata) -> str:
    """Return one line of Python that builds the loss of `trial` for a user's own loop."""
    inputs = {
        name for term in trial.terms for name in get_required_inputs(load_plugin(TERMS, term))
    }
    has_parameters = any(trial.terms.values())
    terms = repr(trial.terms if has_parameters else list(trial.terms)).replace("'", '"')
    arguments = [terms, json.dumps(trial.weighting)]
    arguments += [f"{key}={value!r}" for key, value in trial.options.items()]
    comments = []
    if "rows" in inputs:
        comments.append("call it with rows=, the batch's row numbers")
    if trial.held_out:
        comments.append("call its steer() too: docs/own-loop.md")

    class_names = metadata.trained_classes
    if not metadata.load_task_type().has_exclusive_classes:
        arguments.append("multi_label=True")
        if "class_counts" in inputs:
            arguments.append("class_counts=targets.sum(0), rows=len(targets)")
    elif "class_counts" in inputs and len(class_names) > MAX_INLINE_CLASS_COUNTS:
        arguments.append("class_counts=targets.bincount()")
    elif "class_counts" in inputs:
        count_by_class = dict(zip(class_names, metadata.class_counts, strict=False))
        if all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in class_names):
            class_names = sorted(class_names, key=float)
        arguments.append(f"class_counts={[count_by_class[name] for name in class_names]}")
        comments.append(f"classes from 0: {', '.join(map(repr, class_names))}")
    if "rows" in inputs:
        arguments.append(f"rows={sum(metadata.class_counts)}")
    if "transitions" in inputs:
        arguments.append("transitions=transitions")
        comments.append("transitions[i, j] is how often the true class i has the label j")
    if "features" in inputs:
        arguments.append("features=features.shape[1]")
    if trial.scale and list(trial.terms) != ["ce"]:
        arguments.append(f'scale="{trial.scale}"')
    return "  # ".join([f"loss = EnsembleLoss({', '.join(arguments)})", *comments])


def format_score_table(
    analysis: ComparisonAnalysis, max_objective_count: int | None = None
) -> DataFrame:
    """Return `score_table` as text: all of it, or the best few, the selected, ce and baselines."""
    table = analysis.score_table
    if max_objective_count:
        ranks = table.groupby(["model", "noise"]).cumcount()
        required = ["ce", *(item.selected.objective for item in analysis.recommendations)]
        table = table[(ranks < max_objective_count) | table.objective.isin(required)]
    names = table.objective.where(table.model != "baseline", table.objective.map(BASELINE_TITLES))
    cells = DataFrame({"Loss": names + table.apply(describe_collapse, axis=1)})
    if analysis.report_data.entries.model.nunique() > 1:
        cells["Model"] = table.model
    if table.noise.any():
        cells["Noise"] = table.noise.map(format_percent)
    cells["Validation"] = table.dev.map(format_number)
    cells[f"Test {format_metric_name(analysis.selected)}"] = table.score.map(format_number)
    cells["Difference from ce"] = list(
        map(_format_difference, table["lead"], table.low, table.high, strict=True)
    )
    return cells


def _format_difference(mean: float, low: float, high: float) -> str:
    if math.isnan(mean):
        return BLANK
    return "{} [{}, {}]".format(*(format_number(value, "+.1f") for value in (mean, low, high)))
