"""Writes a table, a chunk of rows at a time, as CSV, JSON Lines, Parquet or CoNLL."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import isnan
from pathlib import Path
from typing import IO, Any

lazy import pyarrow as pa
lazy from pyarrow import parquet

from pipeline.common.errors import UserError
from pipeline.io.raw_table import FLOAT_TYPES, convert_to_text
from pipeline.io.spreadsheet import format_csv_cell, format_csv_line
from pipeline.tasks import RowUnit, TaskType

Chunk = Sequence[Sequence[Any]]  # a list of values per column
# By column name: an input column's Arrow type, a generated column's type name, or None for text.
ColumnTypes = dict[str, Any]
LABEL_LIST = "label list"  # a generated column type
LABEL_SEPARATOR = "|"  # of such a list in CSV
Writer = Callable[[IO[bytes], ColumnTypes, Iterable[Chunk]], None]


def write_csv(file: IO[bytes], types: ColumnTypes, chunks: Iterable[Chunk]) -> None:
    """Write a header and the rows as UTF-8 CSV, with spreadsheet formulas escaped."""
    file.write(format_csv_line(types).encode(errors="replace"))
    for chunk in chunks:
        columns = map(_format_csv_column, chunk, types.values(), strict=True)
        lines = "".join(",".join(row) + "\n" for row in zip(*columns, strict=True))
        file.write(lines.encode(errors="replace"))


def _format_csv_column(values: Sequence[Any], column_type: object) -> Iterator[str]:
    if isinstance(column_type, str) and column_type == LABEL_LIST:
        values = [LABEL_SEPARATOR.join(map(str, labels)) for labels in values]
    is_generated_number = isinstance(column_type, str) and column_type in ("double", "int64")
    if is_generated_number and None not in values:
        return map(str, values)  # needs no escaping
    return map(format_csv_cell, map(_convert_to_scalar, values))


def _convert_to_scalar(value: object) -> str | int | float:
    return value if isinstance(value, str | int | float) else convert_to_text(value)


def write_json_lines(file: IO[bytes], types: ColumnTypes, chunks: Iterable[Chunk]) -> None:
    """Write a JSON object per row, with null for NaN."""
    encode = json.JSONEncoder(ensure_ascii=False, default=convert_to_text).encode
    for chunk in chunks:
        columns = map(_replace_nan_with_none, chunk)
        rows = (dict(zip(types, row, strict=True)) for row in zip(*columns, strict=True))
        file.write("".join(encode(row) + "\n" for row in rows).encode(errors="backslashreplace"))


def _replace_nan_with_none(values: Sequence[object]) -> list[object]:
    return [None if isinstance(value, FLOAT_TYPES) and isnan(value) else value for value in values]


def write_parquet(file: IO[bytes], types: ColumnTypes, chunks: Iterable[Chunk]) -> None:
    """Write a Parquet row group per chunk. A column without a type is converted to text."""
    list_names = [name for name, t in types.items() if isinstance(t, str) and t == LABEL_LIST]
    arrow_types = {name: column_type or "string" for name, column_type in types.items()}
    schema = pa.schema(arrow_types | dict.fromkeys(list_names, pa.list_(pa.string())))
    with parquet.ParquetWriter(file, schema) as writer:
        for chunk in chunks:
            columns = [
                values if column_type else _encode_as_text(values)
                for column_type, values in zip(types.values(), chunk, strict=True)
            ]
            for index in map(schema.get_field_index, list_names):
                columns[index] = [list(map(str, labels)) for labels in chunk[index]]
            writer.write_table(pa.table(columns, schema=schema))


def _encode_as_text(values: Sequence[object]) -> list[bytes | None]:
    return [
        None if value is None else convert_to_text(value).encode(errors="replace")
        for value in values
    ]


def write_conll(file: IO[bytes], types: ColumnTypes, chunks: Iterable[Chunk]) -> None:
    """Write `tokens` and `tags` as a line per token, with a blank line after each text."""
    for chunk in chunks:
        columns = dict(zip(types, chunk, strict=True))
        lines = []
        for tokens, tags in zip(columns["tokens"], columns["tags"], strict=True):
            lines += [
                f"{' '.join(token.split())}\t{tag}\n"
                for token, tag in zip(tokens, tags, strict=True)
            ]
            lines.append("\n")
        file.write("".join(lines).encode(errors="replace"))


# By the unit of a task's rows, and by suffix. The first is the default.
_WRITERS: dict[RowUnit, dict[str, Writer]] = {
    "text": {
        ".csv": write_csv,
        ".jsonl": write_json_lines,
        ".ndjson": write_json_lines,
        ".parquet": write_parquet,
    },
    "token": {".jsonl": write_json_lines, ".ndjson": write_json_lines, ".conll": write_conll},
}


def select_writer(path: Path | None, task_type: TaskType) -> Writer:
    """Return the writer for the suffix of `path`, or for standard output if it is None."""
    writers = _WRITERS[task_type.row_unit]
    suffix = path.suffix.lower() if path else next(iter(writers))
    if suffix not in writers:
        *suffixes, last = (suffix for suffix in writers if suffix != ".ndjson")
        raise UserError(
            f"--output {path}: for the task {task_type.name}, the name must end in "
            f"{', '.join(suffixes)} or {last}"
        )
    return writers[suffix]
