"""How the verdicts depend on the loss terms' scales, and on the gap between our CNN and Kim's."""

from collections.abc import Iterator
from typing import NamedTuple

from pandas import DataFrame, Series

from pipeline.analysis.comparisons import estimate_mean, estimate_objective_difference
from pipeline.analysis.results import filter_rows
from pipeline.analysis.statistics import Estimate
from pipeline.report.document import Block, ReportTable, format_with_interval
from pipeline.report.report_data import ReportData
from pipeline.reproduction.analysis import ReproductionAnalysis
from pipeline.reproduction.caveats import DEFAULT_CONFIG, ProtocolDeviations, find_deviations
from pipeline.reproduction.claims import BEATS_SINGLE_LOSSES, CE_HAS_LARGEST_WEIGHT, CE_IS_BEST
from pipeline.reproduction.published import compute_published_mean, filter_paper_entries
from pipeline.reproduction.text_templates import render_note, render_text

ENSEMBLE_DIFFERENCE_KEY = "ensemble minus ce"


class _KimGap(NamedTuple):
    """The ensemble's accuracy minus Kim's, and its two components."""

    ensemble_minus_kim: Estimate
    ce_minus_kim: Estimate
    ensemble_minus_ce: Estimate


def summarize_scale_dependent_results(analysis: ReproductionAnalysis) -> Series:
    """Return as text the static CNN's differences and verdicts that term scaling can change."""
    results = {
        f"{objective} minus ce": format_with_interval(analysis.mean_static_differences[objective])
        for objective in ("ensemble", "correntropy", "hinge")
    }
    verdicts = analysis.claims.set_index("claim").verdict
    for claim in (BEATS_SINGLE_LOSSES, CE_IS_BEST, CE_HAS_LARGEST_WEIGHT):
        results[claim] = verdicts[claim]
    return Series(results)


def is_default_grid(report_data: ReportData) -> bool:
    """Return whether the static CNN ran the default grid, which studies/readings reruns scaled."""
    grid = DEFAULT_CONFIG.grid
    entries = filter_paper_entries(
        report_data.entries, "cnn", model="static", objective=grid.objectives
    )
    if len(entries) < len(grid.datasets) * len(grid.objectives):
        return False
    no_deviations = ProtocolDeviations([], [], DEFAULT_CONFIG.vectors.source)
    return find_deviations(report_data.config, entries) == no_deviations


def build_sensitivity_blocks(
    analysis: ReproductionAnalysis, scaled_results: Series | None
) -> Iterator[Block]:
    """Yield the comparison with scaled terms, then the decomposition of the gap to Kim's CNN.

    `scaled_results` is `summarize_scale_dependent_results` for the same settings with scaled terms,
    or None if there are no such runs.
    """
    if scaled_results is None:
        yield render_text("no_scaled_results")
    else:
        yield from _build_scale_blocks(summarize_scale_dependent_results(analysis), scaled_results)
    yield from _build_kim_blocks(analysis.report_data)


def _build_scale_blocks(unscaled: Series, scaled: Series) -> Iterator[Block]:
    yield render_text(
        "scale",
        unscaled=unscaled,
        scaled=scaled,
        difference_key=ENSEMBLE_DIFFERENCE_KEY,
        claim=CE_IS_BEST,
    )
    cells = DataFrame({"As in the paper": unscaled, "Every term scaled": scaled})
    cells = cells.reset_index(names="Static CNN, mean of seven datasets")
    title = "The verdicts and the terms' scales"
    yield ReportTable("scale", title, cells, render_text("scale_note"))


def _build_kim_blocks(report_data: ReportData) -> Iterator[Block]:
    entries = filter_paper_entries(
        report_data.accuracy_entries, "cnn", objective=["ce", "ensemble"]
    )
    entries = entries.groupby(["dataset", "model"]).filter(lambda pair: len(pair) == 2)
    if entries.empty:
        return
    gaps = {
        model: _estimate_kim_gap(model_entries)
        for model, model_entries in entries.groupby("model", sort=False)
    }
    if len(gaps) > 1:
        gaps["both"] = _estimate_kim_gap(entries)
    *_, overall_gap = gaps.values()
    yield render_text("kim", gap=overall_gap)
    rows = [[model, *map(format_with_interval, gap)] for model, gap in gaps.items()]
    header = ["Model", "Ensemble minus Kim", "Our ce minus Kim", "Ensemble minus our ce"]
    title = "The gap to Kim's CNN, in two parts"
    note = render_note("kim_note", report_data, entries)
    yield ReportTable("kim", title, DataFrame(rows, columns=header), note)


def _estimate_kim_gap(entries: DataFrame) -> _KimGap:
    """Estimate the ensemble's and ce's differences from Kim's accuracy, and from each other."""
    ce_entries = filter_rows(entries, objective="ce")
    ensemble_entries = filter_rows(entries, objective="ensemble")
    kim_accuracy = compute_published_mean(ce_entries, "kim")
    return _KimGap(
        ensemble_minus_kim=estimate_mean(ensemble_entries).subtract_constant(kim_accuracy),
        ce_minus_kim=estimate_mean(ce_entries).subtract_constant(kim_accuracy),
        ensemble_minus_ce=estimate_objective_difference(entries, "ensemble"),
    )
