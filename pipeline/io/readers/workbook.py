"""Reads xlsx, xls and ods workbooks."""

import io
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

lazy import pandas as pd
lazy from python_calamine import SheetVisibleEnum

from pipeline.common.errors import UserError
from pipeline.io.column_selection import ColumnSelection, normalize_column_name
from pipeline.io.raw_table import RawTable, check_size, convert_to_text, is_blank

MAX_HEADER_SEARCH_ROWS = 30
type SheetRows = list[list[Any]]


def read_workbook(data: bytes, path: Path, selection: ColumnSelection) -> RawTable:
    """Read the sheet `selection.sheet`, or else the only visible one that holds a table."""
    try:
        if data.startswith(b"PK"):
            members = zipfile.ZipFile(io.BytesIO(data)).infolist()
            check_size(sum(member.file_size for member in members), path)
        sheets = _load_sheets(data, path, selection.sheet)
    except UserError, KeyboardInterrupt:
        raise
    except BaseException as error:  # the reader is in Rust, and its panics are no Exception
        raise UserError(f"{path} is not a workbook, or is damaged or locked ({error})") from error

    nonblank_rows = {
        name: [row for row in rows if not is_blank(row)] for name, rows in sheets.items()
    }
    largest_name = max(nonblank_rows, key=lambda name: len(nonblank_rows[name]))
    other_sheets = {
        name: rows for name, rows in nonblank_rows.items() if rows and name != largest_name
    }
    largest_rows = nonblank_rows[largest_name]
    other_tables = [
        name for name, rows in other_sheets.items() if _is_table(rows, largest_rows, selection)
    ]
    if other_tables:
        sheet_list = ", ".join(map(repr, [largest_name, *other_tables]))
        raise UserError(
            f"{path} has a table on several sheets ({sheet_list}); "
            "choose one with --sheet, or with --test-sheet for a test file"
        )
    notes = [
        f"the {len(rows):,} row(s) on the sheet {name!r} of {path.name} are not read"
        for name, rows in other_sheets.items()
    ]
    return RawTable(enumerate(sheets[largest_name], 1), notes=notes, may_be_escaped=True)


def _is_table(rows: SheetRows, largest_rows: SheetRows, selection: ColumnSelection) -> bool:
    """Return whether a smaller sheet holds data like the largest, unlike a cover or a legend."""
    if 3 * len(rows) > len(largest_rows):
        return True
    top_rows = _normalize_top_rows(rows)
    largest_top_rows = _normalize_top_rows(largest_rows)
    if any(selection.count_matching_roles(row) == len(selection.columns) for row in top_rows[:-1]):
        return True
    if len(rows) > 1 and sum(map(bool, top_rows[0])) > 1 and top_rows[0] == largest_top_rows[0]:
        return True
    # Without a header: labels recur in the same column of both sheets.
    column_pairs = zip(
        zip(*top_rows, strict=True), zip(*largest_top_rows, strict=True), strict=False
    )
    return any(
        _find_repeated_cells(first) & _find_repeated_cells(second) for first, second in column_pairs
    )


def _normalize_top_rows(rows: SheetRows) -> list[list[str]]:
    return [
        [normalize_column_name(convert_to_text(cell)) for cell in row]
        for row in rows[:MAX_HEADER_SEARCH_ROWS]
    ]


def _find_repeated_cells(cells: Iterable[str]) -> set[str]:
    return {cell for cell, count in Counter(cells).items() if cell and count > 1}


def _load_sheets(data: bytes, path: Path, requested_name: str | None) -> dict[str, SheetRows]:
    """Return the requested sheet or, if there is none, every visible one."""
    with (
        warnings.catch_warnings(action="ignore"),
        pd.ExcelFile(io.BytesIO(data), engine="calamine") as file,
    ):
        if requested_name is None:
            metadata = file.book.sheets_metadata
            hidden = {sheet.name for sheet in metadata if sheet.visible != SheetVisibleEnum.Visible}
            names = [name for name in file.sheet_names if name not in hidden] or file.sheet_names
        else:
            key = normalize_column_name(requested_name)
            names = [name for name in file.sheet_names if normalize_column_name(name) == key]
            if not names:
                sheet_list = ", ".join(map(repr, file.sheet_names))
                raise UserError(
                    f"{path} has no sheet {requested_name!r}; its sheets are {sheet_list}"
                )
        frames = file.parse(names, header=None, dtype=object, na_filter=False)
    if not frames:
        raise ValueError("it has no sheet")
    return {name: frame.to_numpy().tolist() for name, frame in frames.items()}
