"""Detects a table's header and its text and label columns from its first records."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

from pipeline.common.errors import UserError
from pipeline.io.annotations import ARGILLA_SUFFIX, LABEL_STUDIO_COLUMNS, is_label_studio_table
from pipeline.io.column_selection import (
    GROUP_NAME,
    TIME_NAME,
    ColumnSelection,
    convert_to_snake_case,
    get_option_name,
    normalize_column_name,
)
from pipeline.io.indicator_columns import find_indicator_columns
from pipeline.io.raw_table import RawTable

MAX_HEADER_SEARCH_ROWS = 30
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
type TextRows = list[list[str]]


class Layout(NamedTuple):
    """The position of a table's data, and the indices of the columns to read."""

    data_start: int  # the number of non-blank records before the data
    header: list[str]  # empty if there is none
    column_count: int
    columns: dict[str, int]  # the 0-based column index of each role
    indicator_indices: Sequence[int] = ()  # of the 0/1 columns, if each label has one

    def describe_column(self, role: str) -> str | int:
        """Return the name of the column of `role`, or its 1-based number if it has no name."""
        index = self.columns[role]
        name = self.header[index].strip() if self.header else ""
        return name or index + 1

    def list_indicator_names(self) -> list[str]:
        """Return the label of each 0/1 column: its name, or its number if it has none."""
        names = self.header or [""] * self.column_count
        return [names[index].strip() or str(index + 1) for index in self.indicator_indices]

    def describe_labels(self) -> str | int | list[str]:
        """Return the label column's name or number, or the names of the 0/1 columns."""
        return self.list_indicator_names() or self.describe_column("label")

    @property
    def text_indices(self) -> list[int]:
        """The indices of the text columns, in the order in which they are joined."""
        return [index for role, index in self.columns.items() if role != "label"]

    def describe_text(self) -> str | int | list[str | int]:
        """Return the text column's name or number, or a list if there are several."""
        names = [self.describe_column(role) for role in self.columns if role != "label"]
        return names if len(names) > 1 else names[0]


def find_layout(
    raw_table: RawTable, rows: TextRows, selection: ColumnSelection, file_name: str
) -> Layout:
    """Locate the header and the column of each role in `selection`.

    Args:
        raw_table: Provides what the format declares; its records are not consumed.
        rows: The first non-blank records, as text.
        selection: The requested columns.
        file_name: For error messages.

    Raises:
        UserError: If there is no data row, or a column is missing or ambiguous.
    """
    if raw_table.header:
        header, data_start = raw_table.header, 0
    else:
        header, data_start = _find_header(rows, selection, file_name)
    data_rows = rows[data_start:]
    if not data_rows:
        raise UserError(f"{file_name} has a header but no rows")
    column_count = len(header) or _infer_column_count(data_rows)

    columns: dict[str, int] = {}
    for role, requested_column in selection.columns.items():
        suggested_name = raw_table.suggested_columns.get(role)
        if role == "label" and requested_column is None:
            questions = raw_table.questions or _find_questions(header, data_rows, columns.values())
            suggested_name = _select_question(questions, file_name) or suggested_name
        if requested_column is None and suggested_name in header:
            columns[role] = header.index(suggested_name)
            continue
        index = _find_column(role, selection, header, column_count, file_name)
        if index is not None:
            columns[role] = index

    indicator_indices = _select_indicator_columns(
        raw_table, header, data_rows, selection, columns, file_name
    )
    if indicator_indices:
        if selection.columns["text"] is None and columns.get("text") in indicator_indices:
            del columns["text"]  # a label with a usual name for texts, such as "question"
        columns["label"] = indicator_indices[0]

    # The other roles are unambiguous only if as many columns remain; the longest holds the texts.
    missing_roles = [role for role in selection.columns if role not in columns]
    unassigned_indices = [
        index
        for index in _find_nonempty_columns(data_rows)
        if index < column_count
        and index not in (*columns.values(), *indicator_indices)
        and not (header and _is_metadata_column(header[index], raw_table))
    ]
    candidates = _rank_fallback_columns(unassigned_indices, header, data_rows, selection)
    if missing_roles and len(candidates) != len(missing_roles):
        options = " and ".join(f"--{role}" for role in missing_roles)
        choices = _format_column_choices(header or data_rows[0])
        raise UserError(f"{file_name}: say what to use with {options}; {choices}")
    columns |= dict(zip(missing_roles, candidates, strict=False))
    if len(set(columns.values())) < len(columns):
        raise UserError(f"{file_name}: --text and --label name the same column twice")
    return Layout(data_start, header, column_count, columns, indicator_indices)


def _select_indicator_columns(
    raw_table: RawTable,
    header: list[str],
    rows: TextRows,
    selection: ColumnSelection,
    columns: dict[str, int],
    file_name: str,
) -> list[int]:
    """Return the 0/1 columns that hold the labels, or none. `columns` are those found so far."""
    column_count = len(header) or _infer_column_count(rows)
    if selection.indicator_columns:
        selections = (
            replace(selection, columns={"label": name}) for name in selection.indicator_columns
        )
        found = (
            _find_column("label", item, header, column_count, file_name) for item in selections
        )
        return list(dict.fromkeys(index for index in found if index is not None))
    if selection.columns.get("label", "") is not None or selection.expects_tokens:
        return []
    requested_indices = [i for role, i in columns.items() if selection.columns[role] is not None]
    other_indices = [
        i
        for i in range(column_count)
        if i not in requested_indices and (not header or header[i].strip())
    ]
    indices = find_indicator_columns(rows, other_indices)
    if "label" in columns:  # one of them may have a usual name for labels, such as "topic"
        if columns["label"] not in indices:
            return []
        if not selection.expects_indicators:
            raw_table.notes.append(
                "other columns hold 0 and 1 too; to learn them all, give --task multi_label"
            )
            return []
    for index in other_indices if indices and not selection.expects_indicators else ():
        name = convert_to_snake_case(header[index]) if header else ""
        has_other_role = (
            index in (*indices, *columns.values())
            or GROUP_NAME.fullmatch(name)
            or TIME_NAME.fullmatch(name)
        )
        is_class_column = 1 < len(set(_normalize_column(rows, index)) - {""}) <= len(rows) / 2
        if (
            is_class_column
            and not has_other_role
            and not (header and _is_metadata_column(header[index], raw_table))
        ):
            raise UserError(
                f"{file_name}: the labels may be column {index + 1}, or the {len(indices)} "
                "columns of 0 and 1; "
                f"give --label, or --task multi_label for those; {_format_column_choices(header)}"
            )
    return indices


def _rank_fallback_columns(
    indices: list[int], header: list[str], rows: TextRows, selection: ColumnSelection
) -> list[int]:
    """Return those of `indices` that may fill a role which no name matches, longest first."""
    indices = _sort_columns_by_length(rows, indices)
    # A second column of sentences may hold the ends of texts that were split at a comma.
    has_other_sentences = any(_has_sentences(rows, index) for index in indices[1:])
    if indices and selection.training_text_column == indices[0] + 1 and not has_other_sentences:
        return indices[:1]
    named_column_count = sum(bool(cell.strip()) for cell in header)
    if selection.training_text_column is not None and named_column_count > 1:
        return []  # the model's text column is missing, and another one is no substitute
    return indices


def _find_questions(header: list[str], rows: TextRows, text_indices: Container[int]) -> list[str]:
    """Return the columns of an Argilla or Label Studio table that may hold the annotations."""
    if not is_label_studio_table(header):
        return [name for name in header if name.endswith(ARGILLA_SUFFIX)]
    return [
        name
        for index, name in enumerate(header)
        if name not in LABEL_STUDIO_COLUMNS
        and index not in text_indices
        and name.rpartition(".")[0] not in header  # a part of another column
        and 1 < len(set(_normalize_column(rows, index)) - {""}) <= len(rows) / 2
    ]


def _select_question(questions: list[str], file_name: str) -> str | None:
    """Return the only question, or None if there is none. Raise if there are several."""
    if len(questions) > 1:
        raise UserError(
            f"{file_name} has answers to several questions ({', '.join(map(repr, questions))}); "
            "choose one with --label"
        )
    return questions[0] if questions else None


def _is_metadata_column(name: str, raw_table: RawTable) -> bool:
    """Return whether the column `name` is unnamed, or holds ids or the split."""
    last_word = normalize_column_name(name).split("_")[-1]
    return name == raw_table.split_column or last_word in ("", "id", "idx")


def _has_sentences(rows: TextRows, index: int) -> bool:
    """Return whether most cells of column `index` are distinct and have several words."""
    cells = list(filter(None, _normalize_column(rows, index)))
    return len({cell for cell in cells if "_" in cell}) > max(1, len(cells) / 2)


def _find_nonempty_columns(rows: TextRows) -> list[int]:
    return sorted({index for cells in rows for index, cell in enumerate(cells) if cell.strip()})


def _normalize_column(rows: TextRows, index: int) -> list[str]:
    """Return the cells of column `index` in lower case, with underscores between words."""
    return [normalize_column_name(cells[index]) for cells in rows if index < len(cells)]


def _normalize_row(cells: list[str]) -> list[str]:
    return list(map(normalize_column_name, cells))


def _sort_columns_by_length(rows: TextRows, indices: list[int]) -> list[int]:
    """Sort `indices` by the total length of a column's distinct cells, descending."""
    return sorted(indices, key=lambda index: -sum(map(len, set(_normalize_column(rows, index)))))


def _infer_column_count(rows: TextRows) -> int:
    """Return the most frequent cell count above 1; even most rows may lack a label cell."""
    frequencies = Counter(len(cells) for cells in rows if len(cells) > 1)
    return frequencies.most_common(1)[0][0] if frequencies.total() > len(rows) / 10 else 1


def _find_header(
    rows: TextRows, selection: ColumnSelection, file_name: str
) -> tuple[list[str], int]:
    """Return the header, which is empty if there is none, and the index of the first data row."""
    # A title row has one cell, whereas a table's row has several.
    multi_cell_indices = [
        index
        for index, cells in enumerate(rows[:MAX_HEADER_SEARCH_ROWS])
        if len(_find_nonempty_columns([cells])) > 1
    ]
    table_start = multi_cell_indices[0] if multi_cell_indices else 0
    has_labels = len(selection.columns) > 1
    headerless_start = table_start if has_labels else 0
    if selection.header is False:
        return [], headerless_start

    candidate_indices = [0, table_start]
    # One default name in a later row is no evidence of a header.
    if has_labels or selection.has_named_column:
        candidate_indices += multi_cell_indices
    for index in candidate_indices:
        if all(_match_roles(rows[index:], selection)):
            return rows[index], index + 1
    # Above 0/1 columns no name is a label's, but a title is narrower than the header.
    for index in multi_cell_indices[1:] if has_labels else ():
        is_wider = len(_find_nonempty_columns([rows[index]])) > len(
            _find_nonempty_columns([rows[table_start]])
        )
        if is_wider and _match_roles(rows[index:], selection)[0]:
            return rows[index], index + 1
    if (
        selection.header
        or selection.has_named_column
        or any(_match_roles(rows[table_start:], selection))
        or _is_first_row_header(rows[table_start:], selection, file_name)
    ):
        return rows[table_start], table_start + 1
    return [], headerless_start


def _match_roles(rows: TextRows, selection: ColumnSelection) -> list[bool]:
    """Return, for each role, whether `rows[0]` has a column name that matches it."""
    data_rows = _drop_first_row_and_copies(rows)
    # A name that recurs in its column is a value, such as the label "question".
    names = {
        name
        for index, name in enumerate(_normalize_row(rows[0]))
        if _normalize_column(data_rows, index).count(name) < 2
    }
    return [not names.isdisjoint(selection.get_candidate_names(role)) for role in selection.columns]


def _drop_first_row_and_copies(rows: TextRows) -> TextRows:
    first_row = _normalize_row(rows[0])
    return [row for row in rows[1:] if _normalize_row(row) != first_row]


def _is_first_row_header(rows: TextRows, selection: ColumnSelection, file_name: str) -> bool:
    """Return whether `rows[0]`, which has no candidate name, is a header. Raise if ambiguous."""
    first_row = _normalize_row(rows[0])
    data_rows = _drop_first_row_and_copies(rows)
    if [cell for cell in first_row if cell] == ["0", "1"]:  # pandas' default column names
        return True
    columns = {}
    for index, first_cell in enumerate(first_row):
        cells = list(filter(None, _normalize_column(data_rows, index)))
        if first_cell and cells:
            columns[index] = cells
    is_frequent_row = len(rows) - len(data_rows) > max(1, len(rows) / 4)
    has_recurring_cell = any(first_row[index] in cells for index, cells in columns.items())
    if not columns or is_frequent_row or has_recurring_cell:
        return False  # a cell recurs, as a label would
    cells_above_numbers = [
        first_row[index] for index, cells in columns.items() if all(map(_NUMBER.fullmatch, cells))
    ]
    if cells_above_numbers:
        return not all(map(_NUMBER.fullmatch, cells_above_numbers))

    text_index = _sort_columns_by_length(data_rows, list(columns))[0]
    is_name = _is_column_name(rows[0][text_index], columns[text_index])
    if len(selection.columns) > 1:  # a label that never recurs is further evidence of a header
        if is_name:
            return True
    elif not is_name or isinstance(selection.training_text_column, int):
        return False
    preview = ", ".join(repr(cell[:30]) for cell in rows[0])
    raise UserError(
        f"{file_name}: cannot tell whether the first row ({preview}) is a header; "
        "say so with --header or --no-header"
    )


def _is_column_name(cell: str, normalized_texts: list[str]) -> bool:
    """Return whether `cell` is shorter than 90% of the texts, or is one word above sentences."""
    word_count = len(cell.split())
    first_decile_length = sorted(map(len, normalized_texts))[len(normalized_texts) // 10]
    if word_count <= 3 and len(normalize_column_name(cell)) < first_decile_length:
        return True
    sentence_count = sum("_" in text for text in normalized_texts)
    return word_count == 1 and sentence_count > len(normalized_texts) / 2


def _find_column(
    role: str, selection: ColumnSelection, header: list[str], column_count: int, file_name: str
) -> int | None:
    """Return the index of the column of `role`, or None if none is requested or has its name."""
    requested_column = selection.columns[role]
    option = get_option_name(role)
    if requested_column is not None and str(requested_column).isdecimal():
        if not 1 <= int(requested_column) <= column_count:
            raise UserError(
                f"{file_name} has {column_count} columns, so {option} must be from 1 to "
                f"{column_count}, got {requested_column}"
            )
        return int(requested_column) - 1

    names = _normalize_row(header)
    candidates = selection.get_candidate_names(role)
    choices = _format_column_choices(header)
    if requested_column is None:
        if set(names).isdisjoint(candidates):  # the column may be nested, as in data.text
            names = [name.rpartition(".")[2] for name in names]
        preferred_names = [name for name in (candidates[0], role) if name in names]
        candidates = preferred_names[:1] or candidates
    elif candidates[0] not in names:
        raise UserError(f"{file_name} has no column {requested_column!r} for {option}; {choices}")
    matches = [index for index, name in enumerate(names) if name in candidates]
    if len(matches) > 1:
        raise UserError(f"{file_name}: several columns fit {option}; choose one: {choices}")
    return matches[0] if matches else None


def _format_column_choices(cells: list[str]) -> str:
    """Return the end of an error message, which lists the columns' numbers and names."""
    if not cells:
        return "without a header, give a number"
    choices = (f"{number} {cell.strip()[:30]!r}" for number, cell in enumerate(cells[:30], 1))
    return f"its columns are {', '.join(choices)}"
