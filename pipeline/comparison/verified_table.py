"""Parses a table of verified labels, and checks it against the data."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from pandas import DataFrame

from pipeline.common.errors import UserError
from pipeline.io.labels import normalize_label
from pipeline.io.named_columns import read_named_columns

REVIEW_FILE = "review.csv"
REQUIRED_COLUMNS = ("row", "verified_label")
# An integer, since a spreadsheet in another locale may misread a decimal point.
PROBABILITY_COLUMN = "sampling_probability_ppm"
MAX_TEXT_LENGTH = 30_000  # a spreadsheet's cell holds 32,767 characters
MAX_LISTED_CLASSES = 20


class VerifiedRow(NamedTuple):
    """A row of a user's table that has a verified label."""

    number: int  # among the data file's rows, from 1
    label: str
    text: str  # empty if the table has none
    round: int  # of the review that drew it; 0 if it was not drawn at random
    probability: float


class VerifiedTable(NamedTuple):
    title: str  # for error messages
    rows: list[VerifiedRow]


def read_verified_table(
    source: DataFrame | str | Path, output_directory: Path | None = None
) -> VerifiedTable:
    """Read the rows that have a `verified_label`, of which there must be one.

    If `source` lacks the sampling columns, they come from the review file in `output_directory`.
    """
    source = source if isinstance(source, DataFrame) else Path(source)
    title = "the verified labels" if isinstance(source, DataFrame) else str(source)
    table = read_named_columns(source, REQUIRED_COLUMNS, title)
    rows = parse_verified_rows(table, title)
    if not rows:
        raise UserError(f"{title}: no row has a verified_label; type each row's true label there")
    review_path = output_directory and output_directory / REVIEW_FILE
    if PROBABILITY_COLUMN not in table and review_path and review_path.is_file():
        rows = _copy_sampling_columns(rows, review_path)
    return VerifiedTable(title, rows)


def _copy_sampling_columns(rows: list[VerifiedRow], review_path: Path) -> list[VerifiedRow]:
    """Give `rows` the sampling of each round in `review_path` of which they are at least half.

    A smaller overlap may be the user's own choice of rows, which is no random sample.
    """
    review = read_named_columns(review_path, REQUIRED_COLUMNS, str(review_path))
    drawn = parse_verified_rows(
        review[review.row != ""].assign(verified_label="?"), str(review_path)
    )
    numbers = {row.number for row in rows}
    round_sizes = Counter(row.round for row in drawn)
    overlaps = Counter(row.round for row in drawn if row.number in numbers)
    drawn_by_number = {r.number: r for r in drawn if 2 * overlaps[r.round] >= round_sizes[r.round]}
    return [
        drawn_by_number.get(row.number, row)._replace(label=row.label, text=row.text)
        for row in rows
    ]


def parse_verified_rows(table: DataFrame, title: str) -> list[VerifiedRow]:
    """Return the distinct rows of `table` that have a verified label."""
    rows: dict[int, VerifiedRow] = {}
    for line, cells in zip(table.index, table.to_dict("records"), strict=True):
        label = cells["verified_label"]
        if not normalize_label(label):
            continue
        number = parse_whole_number(cells["row"])
        if number is None:
            raise UserError(
                f"{title}, line {line}: row must be a whole number, got {cells['row'][:40]!r}"
            )
        round_number = parse_whole_number(cells.get("round", "")) or 0
        probability = (parse_whole_number(cells.get(PROBABILITY_COLUMN, "")) or 0) / 1e6
        if round_number < 0 or not 0 < probability <= 1:
            round_number = 0
        row = VerifiedRow(number, label, cells.get("text", ""), round_number, probability)
        first = rows.setdefault(number, row)
        if normalize_label(first.label) != normalize_label(label):
            raise UserError(
                f"{title}: row {number} is verified as both {first.label!r} and {label!r}"
            )
    return list(rows.values())


def parse_whole_number(cell: str) -> int | None:
    """Return the integer in `cell`, which may have thousands separators or zero decimals."""
    match = re.fullmatch(r"(-?\d{1,3}(?:[,.'\s]\d{3})+|-?\d{1,15})(?:[.,]0{1,2})?", cell.strip())
    return int(re.sub(r"[^\d-]", "", match[1])) if match else None


def match_verified_rows(
    table: VerifiedTable, text_by_number: Mapping[int, str], class_names: Sequence[str]
) -> list[int]:
    """Return each row's class index. Raise a UserError that names any row that fits no data row."""
    class_indices = {normalize_label(name): index for index, name in enumerate(class_names)}
    targets = []
    for row in table.rows:
        prefix = f"{table.title}: row {row.number}"
        if row.number not in text_by_number:
            raise UserError(
                f"{prefix} is no labelled training row; those are numbered from "
                f"{min(text_by_number)} to {max(text_by_number)}, as in audit.csv"
            )
        text = text_by_number[row.number]
        if row.text.strip() and not _is_same_text(row.text, text):
            raise UserError(
                f"{prefix} has the text {row.text[:60]!r}, but the data has {text[:60]!r}; if rows "
                "were added, removed or sorted since the review, use the data file as it was then"
            )
        key = normalize_label(row.label)
        if key not in class_indices:
            nearest = get_close_matches(key, class_indices, MAX_LISTED_CLASSES, cutoff=0)
            names = ", ".join(repr(class_names[class_indices[name]]) for name in nearest)
            names += ", ..." if len(nearest) < len(class_names) else ""
            raise UserError(
                f"{prefix} has the unknown verified_label {row.label[:60]!r}; valid: {names}"
            )
        targets.append(class_indices[key])
    return targets


def _is_same_text(saved: str, original: str) -> bool:
    """Compare texts, apart from the changes that a spreadsheet makes when it saves them."""
    saved, original = (" ".join(text[:MAX_TEXT_LENGTH].split()) for text in (saved, original))
    if normalize_label(saved) == normalize_label(original):
        return True
    if re.fullmatch(r"[\d\W]+", original) and re.search(r"\d", original):
        return True  # a number or a date, which may be formatted anew
    # A legacy encoding replaces the characters that it lacks, and may be detected wrongly. Excel
    # writes two question marks for an emoji.
    for candidate in (original, re.sub("([\U00010000-\U0010ffff])", r"\1\1", original)):
        if len(candidate) != len(saved):
            continue
        changes = [(new, old) for new, old in zip(saved, candidate, strict=True) if new != old]
        is_lossy_copy = len(changes) < len(saved) / 2 or all(new == "?" for new, _ in changes)
        if is_lossy_copy and not any(old.isascii() for _, old in changes):
            return True
    return False
