"""The columns that a user requests, and the header names that match them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

Column = str | int | None  # a name, a 1-based number, or None to detect the column
_DEFAULT_NAMES_BY_ROLE = {
    "text": """text texts review sentence message content comment body document tweet utterance
        question query review_text description headline feedback sms""".split(),
    "label": """label labels class category target sentiment intent topic stars rating tag
        polarity y""".split(),
}
_SOURCES = """doc|document|thread|user|author|conversation|conv|convo|dialog|dialogue|chat|session
    |customer|client|patient|reviewer|speaker|participant|respondent|sender|ticket|article|file"""
SENTENCE_NAME = re.compile(r"sent(ence)?_?(#|id|idx|index|no|num|number)?")
GROUP_NAME = re.compile(
    rf"(?x)(\w+_)?(({_SOURCES})(_?(id|ids|uid|uuid|key|name|no|num|number|idx|index|path|url|title))?|group_?id|source_?id)"
)
TIME_NAME = re.compile(
    r"(\w+_)?(date|datetime|time_?stamp|created|posted|published|sent|received|submitted)"
    r"(_?(at|on|utc|date|time|created|posted|published))*|time"
)


def convert_to_snake_case(name: str) -> str:
    """Return "user_id" for "userId" or "User ID", as `GROUP_NAME` and `TIME_NAME` take it."""
    return "_".join(re.findall(r"[^\W_]+", re.sub("([a-z])([A-Z])", r"\1_\2", name).lower()))


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without enclosing quotes, with underscores between its words."""
    # In concatenated exports, a byte-order mark precedes the second header.
    return "_".join(name.lstrip("\ufeff").strip().strip('"').lower().split())


def _is_column_name(column: Column) -> bool:
    return column is not None and not str(column).isdecimal()


def assign_text_roles(text: Column | Sequence[str | int]) -> dict[str, Column]:
    """Return one or several text columns under the roles "text", "text 2", "text 3" and so on."""
    if isinstance(text, str | int | None):
        return {"text": text}
    other_columns = {f"text {number}": column for number, column in enumerate(text[1:], 2)}
    return {"text": text[0] if text else None, **other_columns}


def get_option_name(role: str) -> str:
    """Return the command-line option that selects the column of `role`."""
    return f"--{role.split()[0]}"


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to read from a table, and the user's options for locating them."""

    columns: dict[str, Column]  # by role: those of `assign_text_roles`, and optionally "label"
    training_text_column: Column = None  # the text column of the file that a model was trained on
    header: bool | None = None  # whether the table has a header; None to detect it
    sheet: str | None = None  # the name of a workbook's sheet
    indicator_columns: Sequence[Column] = ()  # a 0/1 column per label; "label" is then the first
    expects_indicators: bool = False  # whether the task has several labels per text
    expects_tokens: bool | None = False  # whether it has a tag per token; None if it is unknown
    unlabelled_keys: Collection[str] = ()  # the normalized labels that mean "unlabelled"

    @property
    def has_named_column(self) -> bool:
        """Whether any column is requested by name."""
        return any(map(_is_column_name, self.columns.values()))

    def get_candidate_names(self, role: str) -> list[str]:
        """Return the normalized header names that match `role`, the preferred one first."""
        column = self.columns[role]
        if _is_column_name(column):
            return [normalize_column_name(str(column))]
        default_names = _DEFAULT_NAMES_BY_ROLE[role]
        if _is_column_name(self.training_text_column):
            return [normalize_column_name(str(self.training_text_column)), *default_names]
        return list(default_names)

    def count_matching_roles(self, cells: list[str]) -> int:
        """Return the number of roles that have a candidate name among `cells`."""
        names = set(map(normalize_column_name, cells))
        return sum(not names.isdisjoint(self.get_candidate_names(role)) for role in self.columns)
