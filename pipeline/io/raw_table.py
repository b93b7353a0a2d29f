"""The result of every reader: records of cells, and the metadata that the format provides."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy import floating, ndarray

from pipeline.common.errors import UserError

MAX_BYTES = 1 << 30  # of a decompressed file
MAX_CHARACTERS = 1_000_000  # of one text
FLOAT_TYPES = (float, floating)
Record = tuple[int, Sequence[Any]]  # the number of its first line in the file, and its cells


@dataclass
class RawTable:
    """A file's records, before the header and the columns are detected."""

    records: Iterable[Record]  # blank ones too, so that rows keep their numbers
    header: list[str] | None = None  # where the format itself names the columns
    suggested_columns: dict[str, str] = field(default_factory=dict)  # the format's, by role
    split_column: str | None = None  # holds "train", "test" and the like
    types: dict[str, Any] = field(default_factory=dict)  # Arrow types by column name, if any
    notes: list[str] = field(default_factory=list)
    has_quotes: bool = False  # if so, a stray quote can merge several rows into one text
    may_be_escaped: bool = False  # it may be a copy of a CSV file that lossbench wrote
    questions: list[str] = field(default_factory=list)  # the columns that hold annotations


class MultiValueCell(str):
    """The text of a cell that holds more than one value."""


def convert_to_text(cell: object) -> str:
    """Return `cell` as text: "" if it is missing, and a `MultiValueCell` for several values."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, ndarray | tuple):
        cell = list(cell)
    elif isinstance(cell, set | frozenset):
        cell = sorted(cell, key=str)
    if isinstance(cell, list):
        if len(cell) < 2:  # labelling tools wrap a single label in a list
            return convert_to_text(cell[0]) if cell else ""
        return MultiValueCell(", ".join(map(convert_to_text, cell)))
    if isinstance(cell, dict):
        return MultiValueCell(json.dumps(cell, ensure_ascii=False, default=str))
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    text = str(cell)
    return "" if text in ("None", "nan", "NaT", "<NA>") else text  # how missing values print


def is_blank(cells: Iterable[object]) -> bool:
    """Return whether all `cells` are missing or whitespace."""
    return not any(map(str.strip, map(convert_to_text, cells)))


def check_size(expanded_bytes: int, path: Path) -> None:
    """Raise `UserError` if the decompressed size of `path` exceeds `MAX_BYTES`."""
    if expanded_bytes > MAX_BYTES:
        raise UserError(f"{path} holds more than the limit of 1 GiB, expanded; use a part of it")
