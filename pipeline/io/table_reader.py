"""Streams a table's rows, with their text and label extracted."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.common.errors import UserError
from pipeline.io import annotations
from pipeline.io.column_selection import ColumnSelection, normalize_column_name
from pipeline.io.formats import read_raw_table
from pipeline.io.indicator_columns import parse_indicator
from pipeline.io.labels import normalize_label
from pipeline.io.layout import find_layout
from pipeline.io.list_cells import TOKEN_COLUMNS, parse_token_list, suggest_token_columns
from pipeline.io.raw_table import (
    MAX_CHARACTERS,
    MultiValueCell,
    RawTable,
    convert_to_text,
    is_blank,
)
from pipeline.io.spreadsheet import is_lossbench_output, unescape_formula
from pipeline.tasks.tagging.tokenized_text import TokenizedText

MAX_SAMPLE_RECORDS = 1000  # from which the layout is detected


class TableRow(NamedTuple):
    """A data row of a table."""

    line: int  # the 1-based number of its first line in the file
    number: int  # among the data rows, from 1, blank ones counted
    text: str  # of all text columns, joined by a space
    answers: Sequence[Any]  # each annotator's label cell; none if no label column is requested
    cells: Sequence[Any]


class TableReader:
    """A single-use iterable of a table's data rows.

    Attributes:
        layout: The detected header and columns.
        notes: Messages for the user on skipped and suspicious rows; complete after
            `add_count_notes`.
    """

    def __init__(self, raw_table: RawTable, path: Path, selection: ColumnSelection) -> None:
        self.raw_table = raw_table
        self.path = path
        self.notes = raw_table.notes
        records = (
            (record_number, line, cells)
            for record_number, (line, cells) in enumerate(raw_table.records, 1)
            if not is_blank(cells)
        )
        sample = list(islice(records, MAX_SAMPLE_RECORDS))
        if not sample:
            raise UserError(f"{path} is empty")
        sample_rows = [list(map(convert_to_text, cells)) for *_, cells in sample]
        header = raw_table.header or sample_rows[0]
        first_cells = [cells for *_, cells in sample[0 if raw_table.header else 1 :]]
        raw_table.suggested_columns = (
            suggest_token_columns(header, first_cells, selection) | raw_table.suggested_columns
        )
        self.layout = find_layout(raw_table, sample_rows, selection, str(path))
        data_start = self.layout.data_start
        title_count = data_start - 1 if self.layout.header else data_start
        if title_count > 0:
            self.notes.append(f"{title_count} line(s) above the table in {path.name} are skipped")
        self._row_number_offset = sample[data_start - 1][0] if data_start else 0
        self._records = chain(sample[data_start:], records)
        self._sample_rows = sample_rows[data_start:]
        has_labels = "label" in self.layout.columns
        self._label_name = str(self.layout.describe_column("label")) if has_labels else ""
        self._sample_cells = [cells for *_, cells in sample[data_start:]]
        self._selection = selection
        self._column_keys = list(map(normalize_column_name, self.layout.header))
        self._is_label_studio_table = annotations.is_label_studio_table(self.layout.header)
        self._indicator_names = self.layout.list_indicator_names()
        self._counts_by_note = Counter[tuple[str, str]]()  # by the counted noun and the note
        self._first_line_by_note: dict[str, int] = {}

    @classmethod
    def open(
        cls, path: Path, selection: ColumnSelection, encoding: str | None = None
    ) -> TableReader:
        """Open the file at `path` and detect its layout, and its encoding if `encoding` is None."""
        return cls(read_raw_table(path, encoding, selection), path, selection)

    def list_other_columns(self) -> dict[int, str]:
        """Return the column names by index, except a sole text column and empty, unnamed ones."""
        names = self.layout.header or [""] * self.layout.column_count
        return {
            index: name.strip() or f"column_{index + 1}"
            for index, name in enumerate(names)
            if [index] != self.layout.text_indices
            and (name.strip() or any("".join(row[index : index + 1]) for row in self._sample_rows))
        }

    def __iter__(self) -> Iterator[TableRow]:
        rows: Iterable[TableRow] = self._read_rows()
        task_column = annotations.find_task_column(self.layout.header)
        if self._label_name and task_column is not None:
            rows = self._merge_annotations(rows, task_column)
        return iter(rows)

    def list_sample_rows(self) -> list[tuple[Any, Sequence[Any]]]:
        """Return the first text cell and the answers of the first rows, without consuming them."""
        if self.layout.indicator_indices:
            return []
        index = self.layout.text_indices[0]
        rows = (cells for cells in self._sample_cells if len(cells) >= self.layout.column_count)
        return [(cells[index], self._read_answers(0, cells)) for cells in rows]

    def count_row(self, note: str, line: int | None = None, noun: str = "row") -> None:
        """Count one more `noun` for `note`, which names the first `line` if it is given."""
        self._counts_by_note[noun, note] += 1
        if line is not None:
            self._first_line_by_note.setdefault(note, line)

    def get_count(self, note: str, noun: str = "row") -> int:
        """Return how often `count_row` has counted `noun` for `note`."""
        return self._counts_by_note[noun, note]

    def get_split_name(self, row: TableRow) -> str | None:
        """Return the name of the split that the file puts `row` in, if it has splits."""
        column = self.raw_table.split_column
        return column and row.cells[self.layout.header.index(column)]

    def add_count_notes(self) -> None:
        """Append to `notes` what `count_row` has counted."""
        for (noun, note), count in self._counts_by_note.items():
            line = self._first_line_by_note.get(note)
            position = "" if line is None else f", the first on line {line}"
            self.notes.append(f"{count:,} {noun}(s) of {self.path.name} {note}{position}")

    def _read_rows(self) -> Iterator[TableRow]:
        header = self.layout.header
        column_count = self.layout.column_count
        header_names = [] if self.raw_table.header else list(map(normalize_column_name, header))
        unnamed_indices = self._find_unnamed_columns()
        text_indices = self.layout.text_indices
        is_escaped = self.raw_table.may_be_escaped and is_lossbench_output(
            map(normalize_column_name, header)
        )
        for record_number, line, cells in self._records:
            if len(cells) < column_count:
                cells = [*cells, *[""] * (column_count - len(cells))]
            if is_escaped:
                cells = list(map(unescape_formula, cells))
            texts = [self._read_text(cells, index) for index in text_indices]
            text = texts[0] if len(texts) == 1 else " ".join(filter(str.strip, texts))
            self._validate_row(line, cells, texts)
            may_be_header = len(text) < 100 and column_count > 1
            if may_be_header and self._is_repeated_header(line, cells, texts[0], header_names):
                self.count_row("repeat the header and are skipped")
                continue
            if "\n" in text:
                self.count_row("have a text of several lines")
            if not text.strip():
                self.count_row("have no text")
            if unnamed_indices and not is_blank(cells[index] for index in unnamed_indices):
                note = "have text in an unnamed column, which is not classified; if a separator "
                self.count_row(f"{note}cut the text there, put the text in quotes")
            answers = self._read_answers(line, cells) if self._label_name else []
            yield TableRow(line, record_number - self._row_number_offset, text, answers, cells)

    def _read_text(self, cells: Sequence[Any], index: int) -> str:
        """Return the cell `index` as text; if it holds tokens, located in any column `text`."""
        if not self._selection.expects_tokens or isinstance(cells[index], TokenizedText):
            return convert_to_text(cells[index])
        tokens = parse_token_list(cells[index])
        if tokens is None and self._column_keys and self._column_keys[index] in TOKEN_COLUMNS:
            tokens = convert_to_text(cells[index]).split()
        if tokens is None:
            return convert_to_text(cells[index])
        text = cells[self._column_keys.index("text")] if "text" in self._column_keys else None
        is_plain_text = isinstance(text, str) and self._column_keys[index] != "text"
        return (
            TokenizedText.locate_tokens(tokens, str(text))
            if is_plain_text
            else TokenizedText.from_tokens(tokens)
        )

    def _find_unnamed_columns(self) -> list[int]:
        """Return the indices of unused columns without a name that follow a text column."""
        return [
            index
            for index, name in enumerate(self.layout.header)
            if not name.strip()
            and index > min(self.layout.text_indices)
            and index not in self.layout.columns.values()
        ]

    def _read_indicators(self, line: int, cells: Sequence[Any]) -> list[str]:
        """Return the names of the 0/1 columns that are set."""
        names = []
        for index, name in zip(self.layout.indicator_indices, self._indicator_names, strict=True):
            is_set = parse_indicator(convert_to_text(cells[index]))
            if is_set is None:
                if (
                    normalize_label(convert_to_text(cells[index]))
                    in self._selection.unlabelled_keys
                ):
                    return [convert_to_text(cells[index])]
                raise self.create_line_error(
                    line,
                    f"column {name!r} has {str(cells[index])[:30]!r}, not 0 or 1; give "
                    "--drop-label for it, or --label for each column to use",
                )
            if is_set:
                names.append(name)
        return names

    def _read_answers(self, line: int, cells: Sequence[Any]) -> Sequence[Any]:
        if self.layout.indicator_indices:
            return [self._read_indicators(line, cells)]
        if self._is_label_studio_table and is_blank(
            [
                cells[self.layout.header.index(n)]
                for n in ("annotation_id", self._label_name)
                if n in self.layout.header
            ]
        ):
            return []  # nobody has annotated the task
        cell = cells[self.layout.columns["label"]]
        if self._label_name.endswith(annotations.ARGILLA_SUFFIX):
            cell_by_name = dict(zip(self.layout.header, cells, strict=False))
            statuses = cell_by_name.get(f"{self._label_name}.status")
            cell = annotations.parse_argilla_responses(cell, statuses)
        cell = annotations.parse_label_cell(cell)
        if isinstance(cell, annotations.Votes):
            return cell
        return [unescape_formula(cell) if self.raw_table.may_be_escaped else cell]

    def _merge_annotations(self, rows: Iterable[TableRow], task_column: int) -> Iterator[TableRow]:
        """Yield one row per task, with all its annotators' answers."""
        rows_by_task: dict[tuple[str | int, str], list[TableRow]] = {}
        for row in rows:
            task_id = convert_to_text(row.cells[task_column]) or row.number
            rows_by_task.setdefault((task_id, row.text), []).append(row)
        for task_rows in rows_by_task.values():
            yield task_rows[0]._replace(answers=[a for row in task_rows for a in row.answers])

    def _validate_row(self, line_number: int, cells: Sequence[Any], texts: list[str]) -> None:
        """Raise if the row has extra cells, or its text is structured or too long."""
        column_count = self.layout.column_count
        if len(cells) > column_count and not is_blank(cells[column_count:]):
            raise self.create_line_error(
                line_number,
                f"{len(cells)} cells where the table has {column_count}; "
                "quote a text that holds the separator, and name every column",
            )
        if MultiValueCell in map(type, texts):
            raise self.create_line_error(line_number, "a list or mapping where one text belongs")
        if sum(map(len, texts)) > MAX_CHARACTERS:
            raise self.create_line_error(
                line_number, f"a text longer than the limit of {MAX_CHARACTERS:,} characters"
            )

    def _is_repeated_header(
        self, line_number: int, cells: Sequence[Any], text: str, header_names: list[str]
    ) -> bool:
        """Return whether `cells`, whose text cell is `text`, repeat the header, as joined files do.

        Raise a UserError at `line_number` if they repeat it in another order.
        """
        if not header_names or normalize_column_name(text) not in header_names:
            return False
        row_names = [
            normalize_column_name(convert_to_text(cell)) for cell in cells[: len(header_names)]
        ]
        if row_names != header_names and sorted(row_names) == sorted(header_names):
            raise self.create_line_error(
                line_number, "a second header has the columns in another order"
            )
        return row_names == header_names

    def create_line_error(self, line_number: int, cause: str) -> UserError:
        """Return an error whose message names this file, `line_number` and `cause`."""
        return UserError(f"{self.path}, line {line_number}: {cause}")
