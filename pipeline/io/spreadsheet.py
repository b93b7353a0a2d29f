"""Formats CSV cells so that spreadsheets do not evaluate them, and reverses that escaping."""

import re
from collections.abc import Iterable
from math import isnan
from typing import Any

from pipeline.io.raw_table import FLOAT_TYPES

# Leading apostrophes count, so that escaping can be reversed exactly.
_FORMULA = re.compile(r"'*+(?![+-]?\d+(?:\.\d+)?$)\s*[=+\-@]")
_NEEDS_QUOTES = re.compile('[",\r\n]')


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unescape_formula(cell: Any) -> Any:
    """Reverse `escape_formula`. Any other cell is returned unchanged."""
    is_escaped = isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell)
    return cell[1:] if is_escaped else cell


def is_lossbench_output(column_names: Iterable[str]) -> bool:
    """Return whether these are the columns of an audit or of predictions, which are escaped."""
    names = set(column_names)
    has_generated_column = "suggested" in names or "doubt" in names or {"row", "label"} <= names
    return "text" in names and has_generated_column


def format_csv_cell(value: object) -> str:
    """Format one cell. The csv module cannot, since it formats only whole rows."""
    if not isinstance(value, str):
        is_missing = value is None or (isinstance(value, FLOAT_TYPES) and isnan(value))
        return "" if is_missing else str(value)
    text = escape_formula(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def format_csv_line(values: Iterable[object]) -> str:
    """Return one CSV row, including its line break."""
    return ",".join(map(format_csv_cell, values)) + "\n"
