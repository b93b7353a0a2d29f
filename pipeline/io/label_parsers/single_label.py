"""One label per row. A row with several makes the reader try multi-label classification."""

from collections.abc import Collection, Iterable, Iterator
from typing import override

from pipeline.io.annotations import select_majority
from pipeline.io.label_parsers import LabelParser, OtherTaskError, ParsedRow
from pipeline.io.labels import find_compound_labels
from pipeline.io.list_cells import parse_list_cell
from pipeline.io.raw_table import MultiValueCell, convert_to_text
from pipeline.io.table_reader import TableReader, TableRow


class SingleLabelParser(LabelParser):
    @override
    def parse_rows(self, table: TableReader, rows: Iterable[TableRow]) -> Iterator[ParsedRow]:
        may_have_no_label = bool(table.layout.indicator_indices) and not self.is_requested
        for row in rows:
            label = _resolve_answers(table, row)
            has_several_labels = (
                isinstance(label, MultiValueCell) or len(parse_list_cell(label) or []) > 1
            )
            if (has_several_labels or (may_have_no_label and not label)) and not self.whole_labels:
                raise _create_several_labels_error(table, row.line, label)
            yield row, label

    @override
    def validate_classes(
        self, table: TableReader, line_by_key: dict[str, int], keys: Collection[str]
    ) -> None:
        """Raise if a label joins several, unless `whole_labels` is set."""
        for key in () if self.whole_labels else find_compound_labels(keys):
            if key in line_by_key:
                raise _create_several_labels_error(table, line_by_key[key], key)


def _resolve_answers(table: TableReader, row: TableRow) -> str:
    """Return the annotators' majority label, or "" for a tie, and count the row for a note."""
    if len(row.answers) == 1:
        return convert_to_text(row.answers[0])
    label = select_majority(row.answers)
    if label is None:
        table.count_row("are a tie between annotators, and so have no label")
    elif label:
        table.count_row("take the majority label of their annotators")
    return label or ""


def _create_several_labels_error(table: TableReader, line: int, label: str) -> OtherTaskError:
    error = table.create_line_error(
        line,
        f"some rows have several labels, such as {label[:60]!r}, but the task is single_label; "
        "keep one, or give --whole-labels if each such cell is a class of its own",
    )
    return OtherTaskError(str(error), "multi_label")
