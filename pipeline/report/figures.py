"""Figures that apply to any grid of experiments."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy import ndarray
from pandas import DataFrame

from pipeline.analysis.curves import compute_mean_validation_curve, compute_weight_shares
from pipeline.analysis.results import filter_ensembles, filter_lowest_noise, filter_rows
from pipeline.report.canvas import Palette, PlotOptions, add_legend, create_panels, label_rows
from pipeline.report.document import ReportFigure, format_list, format_metric_name
from pipeline.report.report_data import ReportData


def plot_term_weights(report_data: ReportData) -> Iterator[ReportFigure]:
    """Plot the final and per-epoch weights of the objectives whose weights change in training."""
    entries = _add_titles(filter_ensembles(filter_lowest_noise(report_data.entries)))
    entries["shares"] = [compute_weight_shares(records).mean(axis=0) for records in entries.records]
    entries = entries.loc[[np.ptp(shares, axis=0).any() for shares in entries.shares]]
    if entries.empty:
        return
    yield _plot_final_weights(report_data, entries)
    for number, objective_entries in enumerate(_group_rows(entries, "objective").values(), 1):
        yield _plot_weight_curves(report_data, objective_entries, f"weights_by_epoch_{number}")


def _plot_final_weights(report_data: ReportData, entries: DataFrame) -> ReportFigure:
    groups = _group_rows(entries, "objective")
    height = 0.5 + 0.2 * max(map(len, groups.values()))
    figure, panels = create_panels(groups, "Share of the weight", max_columns=2, height=height)
    for panel, panel_entries in zip(panels, groups.values(), strict=True):
        for row_index, entry in enumerate(panel_entries.itertuples()):
            shares = entry.shares[-1]
            for term, share, end in zip(entry.terms, shares, shares.cumsum(), strict=True):
                options = report_data.palette.get_bar_options(term)
                panel.barh(row_index, share, left=end - share, **options)
        label_rows(panel, list(panel_entries.title))
        panel.set_xlim(0, 1)
    add_legend(figure)
    note = report_data.render_note("final_weights", entries)
    return ReportFigure("final_weights", "Final λ by dataset", figure, note)


def _plot_weight_curves(report_data: ReportData, entries: DataFrame, name: str) -> ReportFigure:
    """Plot one panel per entry. All `entries` have the same objective."""
    figure, panels = create_panels(entries.title, "Epoch", "Share")
    for panel, entry in zip(panels, entries.itertuples(), strict=True):
        for term, shares in zip(entry.terms, entry.shares.T, strict=True):
            _draw_epoch_curve(panel, shares, report_data.palette.get_line_options(term))
        panel.set_ylim(-0.03, 1.03)
    add_legend(figure)
    title = f"λ over epochs: {entries.objective.iloc[0]}"
    return ReportFigure(name, title, figure, report_data.render_note("curves", entries))


def plot_learning_curves(report_data: ReportData) -> Iterator[ReportFigure]:
    """Plot the validation score per epoch, if any model is scored after more than one epoch."""
    entries = _add_titles(filter_lowest_noise(report_data.entries))
    entries = entries.loc[[len(records[0].dev) > 1 for records in entries.records]]
    if entries.empty:
        return
    groups = _group_rows(entries, "title")
    y_label = f"Validation {format_metric_name(report_data.entries)}"
    figure, panels = create_panels(groups, "Epoch", y_label)
    for panel, panel_entries in zip(panels, groups.values(), strict=True):
        for entry in panel_entries.itertuples():
            curve = compute_mean_validation_curve(entry.records)
            _draw_epoch_curve(panel, curve, report_data.palette.get_line_options(entry.objective))
    add_legend(figure)
    note = report_data.render_note("curves", report_data.entries)
    yield ReportFigure("learning_curves", "Learning curves", figure, note)


def plot_differences(report_data: ReportData, grid_name: str, tests: DataFrame) -> ReportFigure:
    """Plot one grid's differences from the reference. `tests` has one paired test per entry."""
    points = tests.assign(
        title=tests.model + ", " + tests.noise_title + " noise",
        value=tests.score,
        margin=[difference.compute_margin() for difference in tests.difference],
    )
    groups = _group_rows(points, "title")
    column_count = 3
    height = 0.5 + 0.11 * max(map(len, groups.values()))
    x_label = f"Difference in {format_metric_name(tests)}"
    figure, panels = create_panels(groups, x_label, max_columns=column_count, height=height)
    for index, (panel, panel_points) in enumerate(zip(panels, groups.values(), strict=True)):
        panel.axvline(0, color="black", lw=0.8)
        _draw_dot_plot(panel, report_data.palette, _group_rows(panel_points, "dataset"))
        # All panels of a grid have the same datasets, so only the first column labels them.
        panel.tick_params(labelleft=index % column_count == 0)
    add_legend(figure)
    title = f"Differences from {report_data.reference}: {format_list(tests.model.unique())}"
    note = report_data.render_note("difference_figure", tests)
    return ReportFigure(f"differences_{grid_name}", title, figure, note)


def plot_scores_by_noise(report_data: ReportData) -> Iterator[ReportFigure]:
    """Plot the test score against the noise rate, if any dataset and model has several rates."""
    entries = _add_titles(report_data.entries)
    kinds = entries.noise_kind[entries.noise > 0].unique()
    if len(kinds) > 1:  # a panel per kind, each with the entries without noise
        entries = pd.concat(
            filter_rows(entries.assign(title=entries.title + f", {kind}"), noise_kind=["", kind])
            for kind in kinds
        ).sort_values("dataset", kind="stable")
    entries = entries.groupby("title").filter(lambda group: group.noise.nunique() > 1)
    if entries.empty:
        return
    groups = _group_rows(entries, "title")
    y_label = f"Test {format_metric_name(entries)}"
    figure, panels = create_panels(groups, "Label noise, %", y_label, max_columns=2, height=2.2)
    for panel, panel_entries in zip(panels, groups.values(), strict=True):
        for objective, line_entries in _group_rows(panel_entries, "objective").items():
            options = report_data.palette.get_marker_options(objective, has_line=True)
            panel.plot(100 * line_entries.noise, line_entries.score, **options)
        panel.set_xticks(100 * panel_entries.noise.unique())
    add_legend(figure)
    note = report_data.describe_conditions(entries)
    yield ReportFigure("accuracy_by_noise", f"{y_label} against label noise", figure, note)


def plot_cpu_time(report_data: ReportData) -> ReportFigure:
    """Plot the CPU time per epoch, from the timing stage if it ran and otherwise from the runs."""
    if report_data.timing.empty:
        points = filter_lowest_noise(report_data.entries)
        seconds = points.cpu_seconds / points.epochs
        note = "From the experiments' own runs."
    else:
        points = report_data.timing
        seconds = points.seconds.map(np.mean)
        note = "With the objectives interleaved in one process."
    height = 0.4 + 0.08 * len(points)
    figure, (panel,) = create_panels([""], "CPU milliseconds per training epoch", height=height)
    points = _add_titles(points).assign(value=1000 * seconds, margin=0)
    _draw_dot_plot(panel, report_data.palette, _group_rows(points, "title"))
    panel.set_xlim(left=0)
    add_legend(figure)
    return ReportFigure("cpu_time", "CPU time", figure, note)


def _add_titles(entries: DataFrame) -> DataFrame:
    return entries.assign(title=entries.dataset + ", " + entries.model)


def _group_rows(table: DataFrame, column: str) -> dict[str, DataFrame]:
    return {str(value): group for value, group in table.groupby(column, sort=False)}


def _draw_dot_plot(panel: Axes, palette: Palette, points_by_row: dict[str, DataFrame]) -> None:
    """Draw one labelled row per key, with each `objective` at `value` ± `margin`."""
    for row_index, points in enumerate(points_by_row.values()):
        for point_index, point in enumerate(points.itertuples()):
            y_position = row_index + 0.8 * ((point_index + 0.5) / len(points) - 0.5)
            options = palette.get_marker_options(point.objective)
            panel.errorbar(point.value, y_position, xerr=point.margin, **options)
        if row_index % 2:
            panel.axhspan(row_index - 0.5, row_index + 0.5, color="#f3f3f3", zorder=0)
    label_rows(panel, list(points_by_row))


def _draw_epoch_curve(panel: Axes, values: ndarray, options: PlotOptions) -> None:
    epochs = np.arange(len(values)) + 1
    panel.plot(epochs, values, marker="." if len(values) == 1 else "", **options)
    panel.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
