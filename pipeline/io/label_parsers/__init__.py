"""One file per task type, named as it is; `LabelParser` is their contract."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from pipeline.common.errors import UserError
from pipeline.common.plugins import LABEL_PARSERS, list_plugins, load_plugin
from pipeline.io.table_reader import TableReader, TableRow
from pipeline.tasks import DEFAULT_TASK_TYPE, TextLabel

type ParsedRow = tuple[TableRow, TextLabel | None]  # None if the row is not labelled


class OtherTaskError(UserError):
    """The labels do not fit the task type that they were read for, but may fit `task_name`."""

    def __init__(self, message: str, task_name: str = "") -> None:
        super().__init__(message)
        self.task_name = task_name


@dataclass
class LabelParser(ABC):
    """Reads the labels of one or two tables, as the task type of the same name needs them.

    Attributes:
        is_requested: Whether the user or a saved model named the task type.
        whole_labels: Whether a cell such as "a,b" is one class.
        known_keys: The normalized labels of a saved model, or of an earlier table.
    """

    tokeniser: ClassVar[str] = "unicode"

    is_requested: bool = False
    whole_labels: bool = False
    known_keys: Collection[str] = ()

    @classmethod
    def matches_sample(cls, table: TableReader) -> bool:
        """Return whether the first rows of `table` show that it is of this task type."""
        return False

    @abstractmethod
    def parse_rows(self, table: TableReader, rows: Iterable[TableRow]) -> Iterator[ParsedRow]:
        """Yield each of `rows`, with the text that a model is to read, and its label."""

    def validate_classes(
        self, table: TableReader, line_by_key: dict[str, int], keys: Collection[str]
    ) -> None:
        """Check all normalized labels so far, `keys`, given where each first occurs in `table`."""
        return


def select_majority_items[T](table: TableReader, item_lists: Sequence[Iterable[T]]) -> list[T]:
    """Return the items that most annotators chose, and count the row for a note."""
    if len(item_lists) > 1:
        table.count_row("keep the labels that most of their annotators gave")
    counts = Counter(item for items in item_lists for item in dict.fromkeys(items))
    return [item for item, count in counts.items() if 2 * count > len(item_lists)]


def load_parser_class(task_name: str) -> type[LabelParser]:
    """Return the parser of the task type `task_name`."""
    parser_class: type[LabelParser] = load_plugin(LABEL_PARSERS, task_name, "Parser")
    return parser_class


def detect_task(table: TableReader) -> str:
    """Return the name of the task type that the first rows of `table` show, or the default."""
    names = list_plugins(LABEL_PARSERS)
    return next((n for n in names if load_parser_class(n).matches_sample(table)), DEFAULT_TASK_TYPE)
