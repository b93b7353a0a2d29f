"""The guide's section on verified labels: scores against the budget, beside the controls."""

from collections.abc import Iterator

import pandas as pd
from pandas import DataFrame

from pipeline.analysis.comparisons import estimate_objective_difference
from pipeline.analysis.statistics import Estimate
from pipeline.report.canvas import add_legend, create_panels
from pipeline.report.document import Block, Heading, ReportFigure, ReportTable, format_number
from pipeline.report.report_data import ReportData
from studies.weighting.text_templates import render_text

GRID = "verified"
HEADLINE_BUDGET = 100
METHOD_TITLES = {
    "label_model": "label model",
    "upweighted": "verified rows weighted 10×",
    "audit": "audit's top rows corrected",
    "verified_only": "verified rows alone",
    "all_true": "all labels true",
}


def label_methods(entries: DataFrame, report_data: ReportData) -> DataFrame:
    """Return the `entries` of `GRID` with their `method` and `budget`."""
    settings = entries.variant.map(report_data.config.get_verification_config)
    entries = entries.assign(
        method=[item.method for item in settings], budget=[item.budget for item in settings]
    )
    entries.loc[(entries.budget == 0) & (entries.method != "all_true"), "method"] = "none"
    return entries


def estimate_method_gains(report_data: ReportData, metric: str) -> dict[str, Estimate]:
    """Estimate each method's gain in `metric` from `HEADLINE_BUDGET` verified labels."""
    entries = label_methods(report_data.rescore_entries(metric), report_data)
    entries = entries[entries.budget.isin([0, HEADLINE_BUDGET])]
    entries = entries.assign(objective=entries.method)
    return {name: estimate_objective_difference(entries, name, "none") for name in METHOD_TITLES}


def generate_verification_blocks(report_data: ReportData) -> Iterator[Block]:
    """Yield the section, from the results of `GRID` alone."""
    differences = estimate_method_gains(report_data, "macro_f1")
    yield Heading("Verify a hundred labels")
    yield render_text("verification", budget=HEADLINE_BUDGET, differences=differences)
    entries = label_methods(report_data.entries, report_data)
    scores = entries.pivot_table("score", ["method", "budget"], "dataset", sort=False)
    scores["mean"] = scores.mean(axis=1)
    yield _plot_budgets(scores, report_data)
    yield _build_budget_table(scores)


def _plot_budgets(scores: DataFrame, report_data: ReportData) -> ReportFigure:
    figure, panels = create_panels(scores.columns, "Verified labels", "Test macro-F1", height=2.6)
    budgets = sorted(set(scores.index.get_level_values("budget")))
    for panel, column in zip(panels, scores.columns, strict=True):
        for method, title in METHOD_TITLES.items():
            curve = scores[column][method]
            if method == "all_true":
                panel.axhline(curve.iloc[0], color="black", lw=1, ls="--", label=title)
                continue
            if method != "verified_only":
                curve = pd.concat([scores[column]["none"], curve])
            options = report_data.palette.get_marker_options(title, has_line=True)
            panel.plot(list(map(budgets.index, curve.index)), curve, **options)
        panel.set_xticks(range(len(budgets)), list(map(str, budgets)), fontsize=7)
    add_legend(figure)
    title = "Macro-F1 against the number of verified labels"
    return ReportFigure("verified_labels", title, figure, render_text("verification_note"))


def _build_budget_table(scores: DataFrame) -> ReportTable:
    cells = scores.map(format_number).reset_index()
    cells["method"] = cells.method.map(METHOD_TITLES).fillna("no verified label")
    cells["budget"] = cells.budget.where(cells.method != METHOD_TITLES["all_true"], "all").map(str)
    cells = cells.rename(columns={"method": "Method", "budget": "Verified", "mean": "Mean"})
    return ReportTable("verified_labels", "The same scores as a table", cells, is_collapsible=True)
