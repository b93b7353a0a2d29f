"""Reads JSON Lines, or a JSON array of rows, object of splits or object of columns."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

lazy import pandas as pd

from pipeline.common.errors import UserError
from pipeline.io.annotations import is_label_studio_answer, is_score_mapping
from pipeline.io.column_selection import ColumnSelection, normalize_column_name
from pipeline.io.raw_table import RawTable, Record
from pipeline.io.readers import labelling_tools

SPLIT_COLUMN = "split"
RowIteratorFactory = Callable[[], Iterator[tuple[int, Any]]]  # yields (line number, row)
_decode_json = json.JSONDecoder(strict=False).decode


def read_json(file: TextIO, path: Path, selection: ColumnSelection) -> RawTable:
    """Read a JSON or JSON Lines file. Nested values get dotted column names, as in `data.text`."""
    iterate_raw_rows, has_splits = _open_rows(file, path)

    def iterate_rows() -> Iterator[tuple[int, Any]]:
        return ((line, _convert_spacy_pair(row)) for line, row in iterate_raw_rows())

    adapter = labelling_tools.detect_export(lambda: (row for _, row in iterate_rows()), selection)
    dotted_names = [
        name for name in selection.columns.values() if isinstance(name, str) and "." in name
    ]
    label_names = set()
    if "label" in selection.columns:
        label_names = {"cats", *selection.get_candidate_names("label")}
    column_by_key: dict[str, str] = {}

    def is_cell(key: str, mapping: dict[str, Any]) -> bool:
        """Return whether `mapping` is a cell too: it holds labels, or `key` is already a column."""
        has_labels = is_label_studio_answer(mapping) or is_score_mapping(mapping)
        return key in column_by_key or (has_labels and normalize_column_name(key) in label_names)

    def flatten_row(row: object) -> dict[str, Any]:
        if not isinstance(row, dict):
            return _convert_to_mapping(row)
        cells = dict(_iterate_leaves(adapter.convert_row(row), is_cell))
        if not cells:
            return {}
        for name in dotted_names:
            value = _get_nested_value(row, name)
            if value is not None:
                cells[name] = value
        return cells

    column_by_key |= _map_keys_to_columns(tuple(flatten_row(row)) for _, row in iterate_rows())
    header = list(dict.fromkeys(column_by_key.values()))

    def iterate_records() -> Iterator[Record]:
        for line, row in iterate_rows():
            cells = {column_by_key[key]: cell for key, cell in flatten_row(row).items()}
            yield line, list(map(cells.get, header))

    return RawTable(
        iterate_records(),
        header,
        suggested_columns=adapter.suggested_columns,
        split_column=SPLIT_COLUMN if has_splits else None,
        notes=adapter.notes,
        questions=adapter.questions,
    )


def _map_keys_to_columns(keys_per_row: Iterable[tuple[str, ...]]) -> dict[str, str]:
    """Return each key's column. Keys that differ only in case share one, unless a row has both."""
    first_spellings: dict[str, str] = {}
    column_by_key: dict[str, str] = {}
    ambiguous_names: set[str] = set()
    for keys in dict.fromkeys(keys_per_row):
        names = [first_spellings.setdefault(key.strip().lower(), key) for key in keys]
        column_by_key |= zip(keys, names, strict=True)
        ambiguous_names |= {name for name, count in Counter(names).items() if count > 1}
    return {key: key if name in ambiguous_names else name for key, name in column_by_key.items()}


def _open_rows(file: TextIO, path: Path) -> tuple[RowIteratorFactory, bool]:
    """Return a function that iterates over the rows, and whether they are grouped into splits."""

    def parse_json(text: str, line: int) -> Any:
        try:
            return _decode_json(text.lstrip("\ufeff")) if text.strip() else {}
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            cause = getattr(error, "msg", "too deep or too long a value")
            raise UserError(f"{path}, line {line}: not valid JSON ({cause})") from None

    def iterate_lines() -> Iterator[tuple[int, Any]]:
        file.seek(0)
        return ((number, parse_json(line.rstrip(), number)) for number, line in enumerate(file, 1))

    first_lines = list(islice(filter(None, map(str.strip, file)), 2))
    is_json_lines = (
        len(first_lines) == 2 and first_lines[0][-1] in '}]"' and first_lines[1][0] in '{["\ufeff'
    )
    if is_json_lines or not first_lines:
        return iterate_lines, False
    file.seek(0)
    rows, has_splits = _extract_rows(parse_json(file.read(), 1), path)
    return lambda: enumerate(rows, 1), has_splits


def _extract_rows(document: object, path: Path) -> tuple[list[Any], bool]:
    """Return the rows of a JSON document, and whether they are grouped into splits."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document], False
    if {"columns", "data"} <= document.keys():  # pandas' orient="split"
        return [
            dict(zip(document["columns"], row, strict=False)) for row in document["data"]
        ], False
    tables = {
        name: rows
        for name, rows in document.items()
        if isinstance(rows, list) and rows and isinstance(rows[0], list | dict)
    }
    if any(name.lower().startswith("train") for name in tables):
        rows = [
            _convert_to_mapping(row) | {SPLIT_COLUMN: name}
            for name, split_rows in tables.items()
            for row in split_rows
        ]
        return rows, True
    if tables and not any(isinstance(document.get(key), str) for key in ("text", "label")):
        if len(tables) > 1:
            raise UserError(f"{path} has several lists of rows ({', '.join(tables)}) but no train")
        return tables.popitem()[1], False
    if all(isinstance(column, list | dict) for column in document.values()):
        try:
            return pd.DataFrame(document, dtype=object).to_dict("records"), False
        except ValueError as error:
            raise UserError(f"{path}: its lists are not columns of one table ({error})") from None
    return [document], False


def _convert_spacy_pair(row: object) -> object:
    """Return spaCy's pair of a text and its annotations as one mapping; any other row as it is."""
    match row:
        case [str(text), dict(annotations)] if "entities" in annotations or "cats" in annotations:
            return {"text": text, **annotations}
    return row


def _convert_to_mapping(row: object) -> dict[str, Any]:
    """Give a row without keys, such as [text, label], the keys "1", "2" and so on."""
    if isinstance(row, dict):
        return row
    cells = row if isinstance(row, list) else [row]
    return {str(number): cell for number, cell in enumerate(cells, 1)}


def _iterate_leaves(
    row: dict[str, Any], is_cell: Callable[[str, dict[str, Any]], bool], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) for each non-mapping value, and each mapping that `is_cell`."""
    for key, value in row.items():
        if not isinstance(value, dict) or is_cell(prefix + key, value):
            yield prefix + key, value
        if isinstance(value, dict):
            yield from _iterate_leaves(value, is_cell, f"{prefix}{key}.")


def _get_nested_value(value: object, path: str) -> object:
    """Return the value at the dotted `path`, or None.

    A numeric key indexes a list from 0. Any other key is applied to every item of the list.
    """
    if not path:
        return value
    key, _, rest = path.partition(".")
    if isinstance(value, dict):
        return _get_nested_value(value.get(key), rest)
    if not isinstance(value, list):
        return None
    if key.isdecimal():
        return _get_nested_value(value[int(key)], rest) if int(key) < len(value) else None
    item_values = (_get_nested_value(item, path) for item in value)
    return [item_value for item_value in item_values if item_value is not None] or None
