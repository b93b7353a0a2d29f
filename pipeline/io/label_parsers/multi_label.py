"""Any number of labels per row: a list, labels joined by a separator, or a 0/1 vector."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, override

from pipeline.common.errors import UserError
from pipeline.io.label_parsers import LabelParser, ParsedRow, select_majority_items
from pipeline.io.labels import LABEL_QUOTES, find_compound_labels, normalize_label
from pipeline.io.list_cells import parse_list_cell
from pipeline.io.raw_table import MultiValueCell, convert_to_text
from pipeline.io.table_reader import TableReader, TableRow

MIN_MULTI_LABEL_SHARE = 0.02  # of the rows; fewer with several labels may be mistakes
_SEPARATORS = "|;\n,"
_FALLBACK_SEPARATORS = "#+/ "  # these occur within labels too, as in "c#" and "c++"


class MultiLabelParser(LabelParser):
    @override
    def parse_rows(self, table: TableReader, rows: Iterable[TableRow]) -> Iterator[ParsedRow]:
        rows = list(rows)
        cells = {
            a
            for row in rows
            for a in row.answers
            if isinstance(a, str) and parse_list_cell(a) is None
        }
        separators = "" if self.whole_labels else _select_separators(cells, self.known_keys)
        item_lists = [
            [self._list_items(table, row, a, separators) for a in row.answers] for row in rows
        ]
        if _are_indicator_vectors([items for lists in item_lists for items in lists]):
            item_lists = [list(map(_list_set_indices, lists)) for lists in item_lists]
        labels = [_select_labels(table, lists) if lists else None for lists in item_lists]
        if not self.is_requested and not self.known_keys:
            _validate_detected_task(table, rows, labels, separators)
        if separators:
            table.notes.append(f"the labels of {table.path.name} are split at {separators!r}")
        parsed_rows = list(zip(rows, labels, strict=True))
        if not any(len(label or []) > 1 for label in labels):
            parsed_rows = _merge_rows_by_text(table, parsed_rows)
        for row, label in parsed_rows:
            if label == []:
                table.count_row("have no label, and count as examples without any")
            yield row, label

    def _list_items(
        self, table: TableReader, row: TableRow, answer: Any, separators: str
    ) -> list[str]:
        """Return one annotator's labels."""
        items = parse_list_cell(answer)
        if items is None:
            text = convert_to_text(answer)
            items = (
                [text]
                if normalize_label(text) in self.known_keys
                else _split_cell(text, separators)
            )
        labels = list(map(convert_to_text, items))
        if MultiValueCell in map(type, labels) or isinstance(answer, dict):
            raise table.create_line_error(
                row.line,
                f"{convert_to_text(answer)[:60]!r} is no list of labels; for spans, give --task "
                "token_labeling",
            )
        if any(isinstance(item, float) and 0 < item < 1 for item in items):
            raise table.create_line_error(
                row.line, f"{labels[:5]} are probabilities; give 0 or 1 per label"
            )
        return [label for label in labels if label.strip()]


def _split_cell(cell: str, separators: str) -> list[str]:
    if not separators:
        return [cell]
    return [part.strip(LABEL_QUOTES) for part in re.split(f"[{re.escape(separators)}]", cell)]


def _select_separators(cells: set[str], known_keys: Collection[str]) -> str:
    """Return the characters, if any, that split `cells` into the fewest distinct labels."""
    cells = {cell.strip() for cell in cells if normalize_label(cell) not in known_keys}

    def count_labels(separators: str) -> int:
        parts = {part for cell in cells for part in _split_cell(cell, separators)}
        return len({*map(normalize_label, parts), *known_keys} - {""})

    candidates = [
        separator for separator in _SEPARATORS if any(separator in cell for cell in cells)
    ]
    if candidates:
        return min([*candidates, "".join(candidates)], key=count_labels)
    compound_keys = find_compound_labels({*map(normalize_label, cells), *known_keys})
    candidates = [
        separator
        for separator in _FALLBACK_SEPARATORS
        if any(separator in key for key in compound_keys)
        or count_labels(separator) < count_labels("")
    ]
    return min(candidates, key=count_labels, default="")


def _select_labels(table: TableReader, item_lists: list[list[str]]) -> list[str]:
    spellings = {normalize_label(item): item for items in item_lists for item in items}
    keys = select_majority_items(table, [map(normalize_label, items) for items in item_lists])
    return [spellings[key] for key in keys]


def _are_indicator_vectors(item_lists: list[list[str]]) -> bool:
    """Return whether all are lists of 0 and 1 of one length, such as [0, 1, 1]."""
    lengths = set(map(len, item_lists)) - {0}
    values = {normalize_label(item) for items in item_lists for item in items}
    return (
        len(lengths) == 1
        and min(lengths) > 1
        and (values <= {"0", "1"} or values <= {"false", "true"})
    )


def _list_set_indices(vector: list[str]) -> list[str]:
    return [
        str(index) for index, item in enumerate(vector) if normalize_label(item) in ("1", "true")
    ]


def _merge_rows_by_text(
    table: TableReader, parsed_rows: list[tuple[TableRow, list[str] | None]]
) -> list[tuple[TableRow, list[str] | None]]:
    """Return one row per text, for a table that has a row per text and label."""
    merged: dict[tuple[str, object], tuple[TableRow, list[str] | None]] = {}
    for row, label in parsed_rows:
        key = row.text, table.get_split_name(row)
        if key in merged:
            table.count_row("repeat a text, and add their label to its first row")
            row, earlier_label = merged[key]
            if earlier_label is not None:
                label = list(dict.fromkeys([*earlier_label, *(label or [])]))
        merged[key] = row, label
    return list(merged.values())


def _validate_detected_task(
    table: TableReader, rows: list[TableRow], labels: list[list[str] | None], separators: str
) -> None:
    """Raise unless the labels show that the task is multi-label."""
    multi_label_rows = [
        (row.line, label) for row, label in zip(rows, labels, strict=True) if label and label[1:]
    ]
    if len(multi_label_rows) < max(2, MIN_MULTI_LABEL_SHARE * len(rows)):
        example = f", the first on line {multi_label_rows[0][0]}" if multi_label_rows else ""
        cause = f"{len(multi_label_rows):,} of {len(rows):,} rows have several labels{example}"
        cause += f", and {labels.count([]):,} have none"
    elif _may_be_whole_labels({tuple(label) for label in labels if label}, separators):
        line, label = multi_label_rows[0]
        cause = f"line {line} may have one class, or the labels {label}"
    else:
        return
    raise UserError(
        f"{table.path}: {cause}, so the task is unclear. If a text may have any number of labels, "
        "give --task multi_label. If not, keep one per row and give --task single_label, or give "
        "--whole-labels to make each such cell a class"
    )


def _may_be_whole_labels(label_sets: set[tuple[str, ...]], separators: str) -> bool:
    """Return whether `label_sets` may be names, decimals, ranges or paths in a tree."""
    names = {name for labels in label_sets for name in labels}
    lone_names = {labels[0] for labels in label_sets if len(labels) == 1}
    if not lone_names and len(label_sets) <= len(names):
        return True
    indexed_names = {pair for labels in label_sets if labels[1:] for pair in enumerate(labels)}
    has_fixed_order = len(indexed_names) == len({name for _, name in indexed_names})
    is_weak_evidence = separators == " " or all(map(str.isdecimal, names)) or names != lone_names
    return bool(separators) and has_fixed_order and is_weak_evidence
