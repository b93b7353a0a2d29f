"""Reads Parquet, including the class names that Hugging Face datasets store in its metadata."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

lazy import pyarrow as pa
lazy from pyarrow import compute, parquet

from pipeline.common.errors import UserError
from pipeline.io.raw_table import RawTable, Record, check_size


def read_parquet(data: bytes, path: Path) -> RawTable:
    """Read the Parquet file whose content is `data`. `path` is for error messages."""
    with _translate_arrow_errors(path):
        file = parquet.ParquetFile(pa.BufferReader(data))
        _check_expanded_size(data, file.metadata, path)
        schema = file.schema_arrow
        class_names_by_column = _read_class_names(file.schema_arrow)
    # Python's times cannot hold nanoseconds, so times are read as text.
    types = {field.name: field.type for field in schema if pa.types.is_primitive(field.type)}
    temporal_columns = {
        name for name, arrow_type in types.items() if pa.types.is_temporal(arrow_type)
    }

    def convert_column(name: str, column: pa.Array) -> list[Any]:
        if name in temporal_columns:
            column = column.cast(pa.string())
        values: list[Any] = column.to_pylist()
        if name not in class_names_by_column:
            return values
        return [_decode_class_index(value, class_names_by_column[name]) for value in values]

    def iterate_records() -> Iterator[Record]:
        with _translate_arrow_errors(path):
            batches = (
                map(convert_column, schema.names, batch.columns, strict=True)
                for batch in file.iter_batches(4096)
            )
            yield from enumerate((row for batch in batches for row in zip(*batch, strict=True)), 1)

    unconverted_types = {
        name: arrow_type
        for name, arrow_type in types.items()
        if name not in {*temporal_columns, *class_names_by_column}
    }
    return RawTable(iterate_records(), schema.names, types=unconverted_types)


@contextmanager
def _translate_arrow_errors(path: Path) -> Iterator[None]:
    """Convert the errors of reading a corrupt file to `UserError`."""
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise UserError(f"{path} is not a Parquet file, or is damaged") from error


def _check_expanded_size(data: bytes, metadata: parquet.FileMetaData, path: Path) -> None:
    """Raise if the decoded table exceeds `MAX_BYTES`. A dictionary entry counts once per use."""
    stored_sizes = (
        metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups)
    )
    check_size(sum(stored_sizes) + metadata.num_rows * metadata.num_columns, path)
    text_columns = [
        column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"
    ]
    file = parquet.ParquetFile(pa.BufferReader(data), read_dictionary=text_columns)
    total_bytes = 0
    for group in range(metadata.num_row_groups):
        columns = [
            chunk for column in file.read_row_group(group).columns for chunk in column.chunks
        ]
        for column in columns:  # grows as nested columns are flattened
            if pa.types.is_nested(column.type):
                children = column.flatten()
                columns += children if isinstance(children, list) else [children]
            elif pa.types.is_dictionary(column.type):
                lengths = compute.binary_length(column.dictionary).take(column.indices)
                total_bytes += compute.sum(lengths, min_count=0).as_py()
            else:
                total_bytes += column.nbytes
            check_size(total_bytes, path)


def _read_class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the names of each Hugging Face `ClassLabel` column, in class order."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    class_names_by_column = {}
    for name, feature in metadata.get("info", {}).get("features", {}).items():
        if isinstance(feature, list):  # the older form of a list
            (feature,) = feature
        if not isinstance(feature, dict):
            continue
        item_feature = feature.get("feature", feature)  # a list's items are described separately
        if "names" in item_feature:
            class_names_by_column[name] = item_feature["names"]
    return class_names_by_column


def _decode_class_index(value: object, names: list[str]) -> object:
    """Replace class indices with `names`. Hugging Face writes -1 for a row without a label."""
    if isinstance(value, list):
        return [_decode_class_index(item, names) for item in value]
    if not isinstance(value, int) or value >= len(names):
        return value
    return names[value] if value >= 0 else None
