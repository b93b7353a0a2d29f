"""Streams a table through a `Predictor`, as `lossbench predict` does."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from pipeline.inference.chunking import split_into_chunks
from pipeline.io.column_selection import ColumnSelection, assign_text_roles
from pipeline.io.output import LABEL_LIST, Chunk, ColumnTypes, Writer
from pipeline.io.table_reader import TableReader
from pipeline.predict import Predictions, Predictor
from pipeline.tasks.tagging.tagged_text import TaggedText

_LABEL_TYPES: dict[frozenset[type], str] = {
    frozenset([bool]): "bool",
    frozenset([int]): "int64",
    frozenset([float]): "double",
}


def open_prediction_table(
    predictor: Predictor,
    path: Path,
    text_columns: list[str] | None,
    encoding: str | None,
    header: bool | None,
    sheet: str | None,
) -> TableReader:
    """Open `path` at `text_columns` or, without them, at the model's own text columns."""
    training_columns = predictor.text_column
    if isinstance(training_columns, list):  # every one of several columns is required
        selection = ColumnSelection(assign_text_roles(text_columns or training_columns))
    else:
        selection = ColumnSelection(assign_text_roles(text_columns), training_columns)
    expects_tokens = predictor.task_type.row_unit == "token"
    selection = replace(selection, header=header, sheet=sheet, expects_tokens=expects_tokens)
    return TableReader.open(path, selection, encoding)


def write_predictions(
    predictor: Predictor,
    table: TableReader,
    file: IO[bytes],
    write: Writer,
    min_precision: float | None = None,
) -> list[str]:
    """Write each row's text, prediction, number and other cells. Return notes."""
    column_types = _get_column_types(predictor)
    input_columns = table.list_other_columns()
    for name in input_columns.values():
        column_types[_make_name_unique(name, column_types)] = table.raw_table.types.get(name)
    notes = []
    if min_precision is not None:
        threshold, coverage = predictor.find_threshold(min_precision)
        notes.append(
            f"labels need a probability of {threshold:.3f}, which {coverage:.0%} of held-out "
            "rows reached"
        )
    row_count = labelled_count = out_of_scope_count = 0

    def generate_chunks() -> Iterator[Chunk]:
        nonlocal row_count, labelled_count, out_of_scope_count
        for rows in split_into_chunks(
            table, lambda row: predictor.count_characters(row.text), len(column_types)
        ):
            row_count += len(rows)
            texts = [row.text for row in rows]
            predictions = predictor.predict_details(texts, min_precision)
            labelled_count += len(rows) - predictions.labels.count(None)
            columns = _build_columns(predictor, predictions, [row.number for row in rows])
            out_of_scope_count += sum(columns.get("out_of_scope", []))
            input_values = [[row.cells[index] for row in rows] for index in input_columns]
            yield [texts, *columns.values(), *input_values]

    write(file, column_types, generate_chunks())
    count = (
        f"{labelled_count:,} of {row_count:,}" if labelled_count < row_count else f"{row_count:,}"
    )
    summary = f"labelled {count} rows from column {table.layout.describe_text()!r}"
    if out_of_scope_count:
        summary += f"; {out_of_scope_count:,} out of scope"
    table.add_count_notes()
    return [*table.notes, *notes, summary]


def _get_column_types(predictor: Predictor) -> ColumnTypes:
    """Return the types of `text`, and of the columns that `_build_columns` gives."""
    if predictor.task_type.row_unit == "token":
        return dict.fromkeys(["text", *TaggedText._fields, "row"])
    label_type = _LABEL_TYPES.get(frozenset(map(type, predictor.classes)))
    types: ColumnTypes = {
        "text": None,
        "label": label_type if predictor.task_type.has_exclusive_classes else LABEL_LIST,
    }
    types |= {f"p_{name}": "double" for name in predictor.classes}
    return types | {"row": "int64", "out_of_scope": "bool"}


def _build_columns(
    predictor: Predictor, predictions: Predictions, row_numbers: list[int]
) -> dict[str, list[Any]]:
    if predictor.task_type.row_unit == "token":
        values = map(list, zip(*predictions.labels, strict=True))
        return dict(zip(TaggedText._fields, values, strict=True)) | {"row": row_numbers}
    probabilities = predictions.probabilities.astype(float).round(6).T.tolist()
    columns = {"label": predictions.labels}
    columns |= {
        f"p_{name}": column for name, column in zip(predictor.classes, probabilities, strict=True)
    }
    return columns | {"row": row_numbers, "out_of_scope": predictions.out_of_scope.tolist()}


def _make_name_unique(name: str, used_names: Iterable[str]) -> str:
    """Prefix `name` until it is unused. Spreadsheets and databases ignore letter case."""
    while name.lower() in map(str.lower, used_names):
        name = f"input_{name}"
    return name
