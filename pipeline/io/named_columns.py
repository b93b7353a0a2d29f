"""Reads a table whose columns have fixed names, such as a review file that a user saved."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from pandas import DataFrame

from pipeline.common.errors import UserError
from pipeline.io.column_selection import ColumnSelection, normalize_column_name
from pipeline.io.formats import read_raw_table
from pipeline.io.layout import MAX_HEADER_SEARCH_ROWS
from pipeline.io.raw_table import convert_to_text, is_blank
from pipeline.io.readers.frame import read_data_frame
from pipeline.io.spreadsheet import unescape_formula


def read_named_columns(
    source: DataFrame | Path, required_names: Sequence[str], title: str
) -> DataFrame:
    """Return every non-blank row as text, indexed by its line, under normalized column names.

    Args:
        source: A DataFrame, or a file in any format that lossbench reads.
        required_names: Two or more columns, which identify the header.
        title: What error messages call the table.
    """
    if isinstance(source, DataFrame):
        table = read_data_frame(source)
    else:
        selection = ColumnSelection({"text": required_names[0], "label": required_names[1]})
        # The caller checks the cells against its own data, so a wrong encoding cannot go unseen.
        table = read_raw_table(source, None, selection, min_confidence=0)
    records = (
        (line, list(map(convert_to_text, cells)))
        for line, cells in table.records
        if not is_blank(cells)
    )
    candidates = (
        [table.header]
        if table.header
        else (cells for _, cells in islice(records, MAX_HEADER_SEARCH_ROWS))
    )
    headers = (list(map(normalize_column_name, cells)) for cells in candidates)
    header = next((names for names in headers if set(names) >= set(required_names)), None)
    if header is None:
        raise UserError(f"{title} needs the columns {' and '.join(map(repr, required_names))}")
    for name in required_names:
        if header.count(name) > 1:
            raise UserError(f"{title} has the column {name!r} twice")

    lines = []
    rows = []
    for line, cells in records:
        if list(map(normalize_column_name, cells)) != header:  # files may be concatenated
            lines.append(line)
            rows.append(list(map(unescape_formula, cells)) if table.may_be_escaped else cells)
    column_count = max([len(header), *map(len, rows)])
    names = []
    for number, name in enumerate(header + [""] * (column_count - len(header)), 1):
        names.append(name if name and name not in names else f"{name or 'column'}_{number}")
    return DataFrame([row + [""] * (column_count - len(row)) for row in rows], lines, names, object)
