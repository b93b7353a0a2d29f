"""Collects and checks the labelled rows of a user's tables."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pipeline.common.errors import UserError
from pipeline.data.dataset import TEST, TRAIN
from pipeline.data.raw_dataset import RawRow
from pipeline.io import labels
from pipeline.io.label_parsers import LabelParser
from pipeline.io.readers.delimited import SEPARATORS
from pipeline.io.split_columns import SplitColumnCollector
from pipeline.io.table_reader import TableReader, TableRow
from pipeline.tasks import TextLabel, list_label_names, map_label_names

MAX_CLASSES = 1000
# A file's validation rows are training rows too, since each run draws its own validation set.
_TRAINING_SPLITS = ("train", "training", "dev", "val", "valid", "validation")
_ROLE_BY_SPLIT = dict.fromkeys(_TRAINING_SPLITS, TRAIN) | {"test": TEST}


class RowCollector:
    """Collects the labelled rows of one or two tables. A class key is a normalized label."""

    def __init__(
        self,
        parser: LabelParser,
        drop_labels: Sequence[str | int],
        split_columns: SplitColumnCollector,
    ) -> None:
        self.parser = parser
        self.split_columns = split_columns
        drop_keys = {labels.normalize_label(str(label)) for label in drop_labels}
        self.unlabelled_keys = drop_keys | {""}
        self.unused_drop_keys = drop_keys - {""}  # those that no row has had so far
        self.rows: list[RawRow] = []  # with keys as labels
        self.row_numbers: list[int] = []
        self.spellings_by_key: dict[str, Counter[str]] = defaultdict(Counter)

    def get_display_labels(self) -> dict[str, str]:
        """Return each class's name, by key."""
        return {key: labels.get_display_label(s) for key, s in self.spellings_by_key.items()}

    def count_classes(self, role: int) -> Counter[str]:
        """Return how often each key occurs in the rows of `role`."""
        return Counter(
            key for _, keys, r in self.rows if r == role for key in list_label_names(keys)
        )

    def read_table(self, table: TableReader, role: int, accepts_all_splits: bool) -> None:
        """Add the labelled rows of `table`, and append to its notes what was skipped.

        Args:
            table: Is consumed.
            role: `TRAIN` or `TEST`; the role of rows that name no split.
            accepts_all_splits: Whether to keep the rows whose split has another role than `role`.
        """
        text_column = table.layout.describe_text()
        label_column = table.layout.describe_labels()
        table.notes.insert(
            0, f"{table.path.name}: texts in column {text_column!r}, labels in {label_column!r}"
        )
        self.split_columns.start_table(table)
        start_index = len(self.rows)
        skipped_count_by_split = Counter[str]()
        unlabelled_lines: list[int] = []
        first_line_by_key: dict[str, int] = {}
        multiline_text_by_line: dict[int, str] = {}

        def generate_rows() -> Iterator[TableRow]:
            for row in table:
                row_role = _get_role(table, row, role)
                if row_role == role or (row_role is not None and accepts_all_splits):
                    yield row
                else:
                    skipped_count_by_split[str(table.get_split_name(row))] += 1

        for row, label in self.parser.parse_rows(table, generate_rows()):
            keys = None if label is None else self._add_row(row, label, _get_role(table, row, role))
            if keys is None:
                unlabelled_lines.append(row.line)
                continue
            for key in keys:
                first_line_by_key.setdefault(key, row.line)
            if table.raw_table.has_quotes and row.text.count("\n") > 1:
                multiline_text_by_line[row.line] = row.text
            if len(self.spellings_by_key) > MAX_CLASSES:
                self.parser.validate_classes(table, first_line_by_key, self.spellings_by_key)
                raise create_id_column_error(table, f"more than the limit of {MAX_CLASSES:,}")

        new_rows = self.rows[start_index:]
        if skipped_count_by_split and not new_rows and not unlabelled_lines:
            expected_split = "train" if role == TRAIN else "test"
            splits = ", ".join(map(repr, skipped_count_by_split))
            raise UserError(f"{table.path} has no split named {expected_split}; it has {splits}")
        if not first_line_by_key:
            raise UserError(f"{table.path}: no row has a label in column {label_column!r}")
        if sum(not text.strip() for text, *_ in new_rows) > len(new_rows) / 2:
            raise UserError(
                f"{table.path}: column {text_column!r} is mostly empty; choose one with --text"
            )
        for line, text in multiline_text_by_line.items():
            if self._has_embedded_rows(text):
                raise table.create_line_error(
                    line, 'an unclosed quote merges the next rows; inside quotes, write " as ""'
                )
        self.parser.validate_classes(table, first_line_by_key, self.spellings_by_key)
        self.parser.known_keys = self.parser.known_keys or set(self.spellings_by_key)
        table.add_count_notes()
        for split, row_count in skipped_count_by_split.items():
            table.notes.append(f"the {row_count:,} row(s) of the split {split!r} are left out")
        if unlabelled_lines:
            table.notes.append(
                f"{len(unlabelled_lines):,} row(s) without a label are left out of "
                f"{table.path.name}, the first on line {unlabelled_lines[0]}"
            )

    def _add_row(self, row: TableRow, label: TextLabel, role: int | None) -> list[str] | None:
        """Add `row` and return its class keys, or return None if any of them means "unlabelled"."""
        assert role is not None
        label = map_label_names(_replace_lone_surrogates, label)
        label_keys = map_label_names(labels.normalize_label, label)
        keys = list_label_names(label_keys)
        if not self.unlabelled_keys.isdisjoint(keys):
            self.unused_drop_keys.difference_update(keys)
            return None
        for key, name in zip(keys, list_label_names(label), strict=True):
            self.spellings_by_key[key][name] += 1
        self.rows.append((_replace_lone_surrogates(row.text), label_keys, role))
        self.row_numbers.append(row.number)
        self.split_columns.add_row(row)
        return keys

    def _has_embedded_rows(self, text: str) -> bool:
        """Return whether all lines but one have a label cell, as when stray quotes enclose rows."""
        class_keys = self.spellings_by_key.keys()
        unlabelled_line_count = 0
        for line in text.split("\n"):
            cells = re.split(f"[{SEPARATORS}]", line)
            if len(cells) < 2 or class_keys.isdisjoint(map(labels.normalize_label, cells)):
                unlabelled_line_count += 1
            if unlabelled_line_count > 1:
                return False
        return True

    def build_label_notes(
        self, display_labels: dict[str, str], train_class_counts: Counter[str]
    ) -> list[str]:
        """Return notes on merged, placeholder, unused and rare labels. Both mappings are by key."""
        notes = [
            f"the labels {', '.join(map(repr, spellings))} are merged as {display_labels[key]!r}"
            for key, spellings in self.spellings_by_key.items()
            if len(spellings) > 1
        ]
        if len(display_labels) > 2:
            notes += [
                f'{display_labels[key]!r} is taken as a class; if it means "no label", drop its '
                f"{self.spellings_by_key[key].total():,} row(s) with "
                f"--drop-label={display_labels[key]}"
                for key in labels.find_placeholder_labels(display_labels)
            ]
        notes += [f"no row has the label {key!r} to drop" for key in sorted(self.unused_drop_keys)]
        rare_labels = [
            label for key, label in display_labels.items() if train_class_counts[key] < 2
        ]
        if rare_labels:
            preview = ", ".join(map(repr, rare_labels[:10]))
            notes.append(f"{len(rare_labels)} class(es) have under 2 rows to learn from: {preview}")
        return notes


def _get_role(table: TableReader, row: TableRow, default_role: int) -> int | None:
    """Return the role of the row's split: `default_role` without one, None for an unknown one."""
    split = table.get_split_name(row)
    return default_role if split is None else _ROLE_BY_SPLIT.get(split.lower())


def _replace_lone_surrogates(text: str) -> str:
    """Replace unpaired surrogates with "?". JSON can hold them, but no other format can."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def create_id_column_error(table: TableReader, count_description: str) -> UserError:
    """Return the error for a label column with too many different values."""
    return UserError(
        f"{table.path}: column {table.layout.describe_labels()!r} looks like an id, not a class: "
        f"its different values are {count_description}; choose the column with --label"
    )
