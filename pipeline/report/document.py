"""The blocks of a report, and text formatters. Text is unescaped; each writer escapes it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from pandas import DataFrame
lazy from matplotlib.figure import Figure

from pipeline.analysis.statistics import ALPHA, Estimate

BLANK = "–"
BOLD = "\ufdd0"  # prefix of a bold table cell; a Unicode noncharacter, so no text contains it


class Code(str):
    """A line of Python."""


@dataclass
class Heading:
    """A section heading."""

    text: str


class Contents:
    """A placeholder for the page's table of contents, and the links to the report's other pages."""


@dataclass
class Page:
    """Starts another page, which has the blocks that follow."""

    name: str  # the stem of its Markdown and HTML files
    title: str


@dataclass
class Link:
    """A link to another report, followed by `remark`."""

    text: str
    directory: str  # relative to this report's directory
    remark: str = ""


@dataclass
class ReportTable:
    """A table with a title and a note."""

    name: str  # the stem of its CSV and LaTeX files
    title: str
    cells: DataFrame  # strings; the index is not shown
    note: str = ""
    text_column_count: int = 1  # the number of left-aligned text columns before the numeric ones
    is_collapsible: bool = False  # a long table is collapsible regardless
    is_main_result: bool = False  # it is never collapsed, and has a Markdown file too

    @property
    def is_collapsed(self) -> bool:
        return self.is_collapsible or (len(self.cells) > 25 and not self.is_main_result)

    @property
    def is_text_only(self) -> bool:
        """Whether the table has no numeric column."""
        return self.text_column_count >= len(self.cells.columns)


@dataclass
class ReportFigure:
    """A figure with a title and a note."""

    name: str  # the stem of its PNG and PDF files
    title: str
    figure: Figure
    note: str = ""


type Block = Heading | Contents | Page | Link | ReportTable | ReportFigure | str


def pivot_cells(table: DataFrame, row_key: str, column_key: str, cells: Iterable[str]) -> DataFrame:
    """Arrange `cells`, one per row of `table`, by the values of two of its columns.

    Rows and columns keep their order of first appearance. The first column holds the values of
    `row_key`, and a missing cell is `BLANK`.
    """
    wide = table.assign(cell=list(cells)).pivot(index=row_key, columns=column_key, values="cell")
    wide = wide.reindex(index=table[row_key].unique(), columns=table[column_key].unique())
    return wide.fillna(BLANK).rename_axis(row_key.capitalize()).reset_index(allow_duplicates=True)


def mark_bold(text: str, is_bold: bool = True) -> str:
    """Return the text of a table cell, marked as bold if `is_bold`."""
    return BOLD + text if is_bold else text


def format_metric_name(entries: DataFrame) -> str:
    """Format the metrics of `entries`, as in "accuracy or macro-F1"."""
    return " or ".join(map(format_metric, entries.metric.unique()))


def format_metric(name: str) -> str:
    """Format "macro_f1" as "macro-F1", and "span_f1" as "span F1"."""
    return name.replace("cro_f1", "cro-F1").replace("_f1", " F1").replace("_", " ")


def format_parameters(terms: dict[str, dict[str, object]]) -> str:
    """Format the parameters of all loss terms, as in "q = 0.7, tau = 0.5"."""
    return ", ".join(
        f"{key} = {value}" for parameters in terms.values() for key, value in parameters.items()
    )


def format_number(value: float, format_spec: str = ".1f") -> str:
    """Format `value`. NaN becomes `BLANK`, and a value that rounds to zero has no sign."""
    if math.isnan(value):
        return BLANK
    text = format(value, format_spec)
    is_signed_zero = text[0] in "+-" and not text.strip("+-0.")
    return text[1:] if is_signed_zero else text


def format_with_margin(estimate: Estimate) -> str:
    """Format as "80.1 ± 0.4", or as the mean alone if there is no standard error."""
    mean_text = format_number(estimate.mean)
    margin = estimate.compute_margin()
    return mean_text if math.isnan(margin) else f"{mean_text} ± {margin:.1f}"


def format_interval(low: float, high: float, format_spec: str) -> str:
    """Format as "[low, high]", or as "[one run]" if the bounds are NaN."""
    if math.isnan(low):
        return "[one run]"
    return f"[{format_number(low, format_spec)}, {format_number(high, format_spec)}]"


def format_with_interval(
    estimate: Estimate, format_spec: str = "+.1f", alpha: float = ALPHA
) -> str:
    """Format a difference with its `1 - alpha` interval, as in "+1.2 [+0.4, +2.0]"."""
    low, high = estimate.compute_interval(alpha)
    return f"{format_number(estimate.mean, format_spec)} {format_interval(low, high, format_spec)}"


def format_bounded_estimate(max_value: float, estimate: Estimate, format_spec: str = ".1f") -> str:
    """Format a score or a proportion with its 95% interval, clipped to [0, `max_value`]."""
    low, high = np.clip(estimate.compute_interval(), 0, max_value)
    return f"{format_number(estimate.mean, format_spec)} {format_interval(low, high, format_spec)}"


def format_p_value(p_value: float) -> str:
    """Format a p-value as a table cell, bold if it is below `ALPHA`."""
    text = "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
    return mark_bold(text, p_value < ALPHA)


def format_percent(fraction: float) -> str:
    """Format 0.3 as "30%"."""
    return f"{100 * fraction:g}%"


def format_count(count: int, noun: str) -> str:
    """Format as "1 seed" or "3 seeds"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def format_list(names: Iterable[str]) -> str:
    """Join one or more names, as in "a, b and c"."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
