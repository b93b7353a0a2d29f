"""Reads delimited text: detects the separator and the quoting, and streams the records."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import dropwhile, islice
from pathlib import Path
from typing import TextIO

from pipeline.common.errors import UserError
from pipeline.io.column_selection import ColumnSelection
from pipeline.io.raw_table import MAX_CHARACTERS, RawTable, Record

SEPARATORS = "\t;,|"
_UNUSED_SEPARATOR = "\x1f"  # a separator for one column, so that quotes still work
_DEFAULT_SEPARATOR_BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"')


def read_delimited(file: TextIO, path: Path, suffix: str, selection: ColumnSelection) -> RawTable:
    """Read a CSV, TSV or similar file. `suffix` is its lower-case suffix, ignoring ".gz"."""
    csv.field_size_limit(MAX_CHARACTERS + 1)
    lines = [line for line in file.readlines(1 << 20) if line.strip()][:500]
    separator = _find_separator(lines, suffix, selection)
    # Spaces after a separator belong to the text, unless the file is written as `a, "b"`.
    skip_initial_space = separator is not None and (
        any(re.search(f'{re.escape(separator)} +"[^"]', line) for line in lines)
        or any(0 < line.count(f"{separator} ") == line.count(separator) for line in lines[:1])
    )
    records = _read_records(file, separator, skip_initial_space, path)
    return RawTable(records, has_quotes=True, may_be_escaped=True)


def _find_separator(lines: list[str], suffix: str, selection: ColumnSelection) -> str | None:
    """Return the separator that splits a header, or else gives most rows equally many cells.

    None means that every line is one cell.
    """
    default_separator = _DEFAULT_SEPARATOR_BY_SUFFIX.get(suffix)
    candidates = SEPARATORS
    if len(selection.columns) == 1:  # only texts, whose commas may not be separators
        if selection.count_matching_roles(lines[:1]):
            return _UNUSED_SEPARATOR if default_separator == "," else None
        first_cells = re.split("[;,|]", "".join(lines[:1]))
        if default_separator is None and not selection.count_matching_roles(first_cells):
            candidates = "\t"

    scores = {}
    for separator in candidates:
        scores[separator] = _compute_regularity(lines, separator)
        if _has_header(lines, separator, selection):
            scores[separator] += 1
    if default_separator == "\t" and scores["\t"]:  # texts seldom hold tabs, but often commas
        return default_separator
    best = max(scores, key=lambda separator: (scores[separator], separator == default_separator))
    min_score = 0.5 if default_separator else 0.9
    return best if scores[best] >= min_score else default_separator


def _has_header(lines: list[str], separator: str, selection: ColumnSelection) -> bool:
    """Return whether one of the first lines, split at `separator`, names every role."""
    rows = (line.split(separator) for line in lines[:5] if separator in line)
    return any(selection.count_matching_roles(row) == len(selection.columns) for row in rows)


def _compute_regularity(lines: list[str], separator: str) -> float:
    """Return the largest fraction of rows that `separator` splits into equally many cells (2+)."""
    regularity = 0.0
    quote_characters = ('"', None) if separator == "\t" else ('"',)
    for quote in quote_characters:
        reader = csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True)
        try:
            row_count_by_width = Counter(map(len, islice(reader, 100)))
        except csv.Error:  # reported with its line number when the file is read
            continue
        row_counts = (count for width, count in row_count_by_width.items() if width > 1)
        fraction = max(row_counts, default=0) / max(row_count_by_width.total(), 1)
        regularity = max(regularity, fraction)
    return regularity


def _read_records(
    file: TextIO, separator: str | None, skip_initial_space: bool, path: Path
) -> Iterator[Record]:
    """Yield the records of `file`. If `separator` is None, each line is a single cell."""
    file.seek(0)
    has_record_per_line = separator is None or (separator == "\t" and _has_constant_tab_count(file))
    file.seek(0)
    if has_record_per_line:  # quotes are then text, unless they enclose a whole cell
        for line_number, line in enumerate(file, 1):
            cells = line.rstrip("\r\n").split(separator or "\n")
            yield line_number, [_unquote_cell(cell) for cell in cells]
        return
    reader = csv.reader(
        file, delimiter=separator or ",", skipinitialspace=skip_initial_space, strict=True
    )
    line_number = 1
    try:
        for cells in reader:
            yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        cause = (
            f"a text is over the limit of {MAX_CHARACTERS:,} characters, or its quote is open"
            if "limit" in str(error)
            else 'a quote is not closed, or text follows it; inside quotes, write " as ""'
        )
        raise UserError(f"{path}, line {line_number}: {cause}") from None


def _has_constant_tab_count(lines: Iterable[str]) -> bool:
    """Return whether all non-blank lines below any title have the same number of tabs."""
    table_lines = dropwhile(lambda line: "\t" not in line, lines)
    return len({line.count("\t") for line in table_lines if line.strip()}) == 1


def _unquote_cell(cell: str) -> str:
    match = _QUOTED_CELL.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell
