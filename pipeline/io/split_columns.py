"""Finds and reads the columns that decide how rows are split: their source and their time."""

import re
from collections import defaultdict

import numpy as np
from numpy import ndarray

from pipeline.common.errors import UserError
from pipeline.data.raw_dataset import SplitColumns
from pipeline.io.column_selection import (
    GROUP_NAME,
    TIME_NAME,
    convert_to_snake_case,
    normalize_column_name,
)
from pipeline.io.dates import DateError, parse_times
from pipeline.io.raw_table import convert_to_text
from pipeline.io.table_reader import TableReader, TableRow

type ColumnOption = str | bool | int | None  # a name or number; False for none; None to detect it

MIN_GROUP_COUNT = 6  # five folds, each with another group for validation
MIN_TIME_COUNT = 4  # of distinct times: to train on, to validate on, and for two test folds
_UNKNOWN_SOURCES = {"", "-", "?", "n/a", "na", "null", "unknown", "anonymous", "[deleted]"}


class SplitColumnCollector:
    """Collects the cells of the requested or candidate columns, for the rows that are kept."""

    def __init__(self, first_table: TableReader, group: ColumnOption, time: ColumnOption) -> None:
        self._path = first_table.path
        self._is_group_requested = not isinstance(group, bool | None)
        self._is_time_requested = not isinstance(time, bool | None)
        self._group_names = _list_candidates(first_table, group, GROUP_NAME, "--group")
        self._time_names = _list_candidates(first_table, time, TIME_NAME, "--time")
        self.cells_by_name: dict[str, list[str]] = defaultdict(list)
        self._indices: dict[str, int | None] = {}

    def start_table(self, table: TableReader) -> None:
        """Locate the columns in `table`. A test file may lack them."""
        indices = {normalize_column_name(name): i for i, name in table.list_other_columns().items()}
        names = self._group_names + self._time_names
        self._indices = {name: indices.get(normalize_column_name(name)) for name in names}

    def add_row(self, row: TableRow) -> None:
        """Keep the cells of `row`, which is of the table that was last started."""
        for name, index in self._indices.items():
            self.cells_by_name[name].append(
                "" if index is None else convert_to_text(row.cells[index])
            )

    def select_columns(self, is_training_row: list[bool], class_count: int) -> SplitColumns:
        """Return the sources and times of all rows, with a note on each column that is not used."""
        columns = SplitColumns(is_time_ordered=self._is_time_requested)
        self._select_group_column(columns, np.array(is_training_row), class_count)
        self._select_time_column(columns, np.array(is_training_row))
        return columns

    def _select_group_column(
        self, columns: SplitColumns, is_training_row: ndarray, class_count: int
    ) -> None:
        """Take the usable column with the largest groups."""
        ids_by_name = {name: number_sources(self.cells_by_name[name]) for name in self._group_names}
        counts = {name: len(np.unique(ids[is_training_row])) for name, ids in ids_by_name.items()}
        for name in sorted(counts, key=counts.__getitem__):
            problem = ""
            if counts[name] < MIN_GROUP_COUNT:
                problem = f"has too few groups to split by: {counts[name]}, under {MIN_GROUP_COUNT}"
            elif counts[name] <= class_count and not self._is_group_requested:
                problem = (
                    f"has too few groups to split by: {counts[name]}, for {class_count} classes"
                )
            if problem and self._is_group_requested:
                raise UserError(f"{self._path}: --group {name!r} {problem}")
            if problem:
                columns.notes.append(
                    f"Column {name!r} {problem}. It is not used, so the score may not hold for a "
                    f"new {name}."
                )
            elif counts[name] < is_training_row.sum():
                columns.group_column = name
                columns.source_ids = ids_by_name[name].tolist()
                return

    def _select_time_column(self, columns: SplitColumns, is_training_row: ndarray) -> None:
        """Take the first column whose dates can be ordered."""
        notes = []
        for name in self._time_names:
            try:
                times = parse_times(
                    np.where(
                        is_training_row, np.array(self.cells_by_name[name], object), ""
                    ).tolist()
                )
                dated = times[~np.isnan(times)]
                if 2 * len(dated) < is_training_row.sum():
                    raise DateError("most of its cells are empty")
                if len(np.unique(dated)) < MIN_TIME_COUNT:
                    raise DateError(f"it has fewer than {MIN_TIME_COUNT} distinct values")
            except DateError as error:
                if self._is_time_requested:
                    raise UserError(f"{self._path}: --time {name!r}: {error}") from error
                notes.append(
                    f"The score is not checked on the latest rows by column {name!r}: {error}."
                )
                continue
            columns.time_column = name
            columns.times = np.nan_to_num(times, nan=dated.min()).tolist()
            if undated_count := is_training_row.sum() - len(dated):
                columns.notes.append(
                    f"{undated_count:,} row(s) with no {name!r} count as the earliest."
                )
            return
        columns.notes += notes[:1]


def number_sources(cells: list[str]) -> ndarray:
    """Return an id per cell, equal for equal cells. Each unknown source has its own negative id."""
    ids: dict[str, int] = {}
    keys = (cell.strip().lower().removesuffix(".0") for cell in cells)
    return np.array(
        [
            -1 - index if key in _UNKNOWN_SOURCES else ids.setdefault(key, len(ids))
            for index, key in enumerate(keys)
        ]
    )


def _list_candidates(
    table: TableReader, option: ColumnOption, pattern: re.Pattern[str], flag: str
) -> list[str]:
    """Return the name of the column that `option` requests, or else those that fit `pattern`."""
    names = {
        i: name
        for i, name in table.list_other_columns().items()
        if i not in (*table.layout.columns.values(), *table.layout.indicator_indices)
    }
    if option is False:
        return []
    if option is None or option is True:
        return [name for name in names.values() if pattern.fullmatch(convert_to_snake_case(name))]
    for index, name in names.items():
        if normalize_column_name(str(option)) in (normalize_column_name(name), str(index + 1)):
            return [name]
    choices = ", ".join(map(repr, names.values())) or "none"
    raise UserError(
        f"{table.path} has no column {option!r} for {flag}; besides the text and the label it "
        f"has {choices}"
    )
