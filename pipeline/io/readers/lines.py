"""Reads formats with a record per line: plain texts, and fastText's labelled texts."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

from pipeline.io.column_selection import ColumnSelection
from pipeline.io.raw_table import RawTable, Record
from pipeline.io.readers.delimited import SEPARATORS

LABEL_PREFIX = "__label__"
_LABEL = re.compile(rf"(?<!\S){LABEL_PREFIX}(\S+)\s?")
_COMMENT = re.compile(r"(?<!\S)__comment__")  # doccano appends an annotator's comments


def is_fasttext(file: TextIO, suffix: str, selection: ColumnSelection) -> bool:
    """Return whether `file` is in fastText's format, which allows a label anywhere on any line."""
    first_line = next(filter(str.strip, file), "")
    if first_line.lstrip().startswith(LABEL_PREFIX):
        has_labels = True
    elif suffix in (".csv", ".tsv", ".tab") or _is_header(first_line, selection):
        has_labels = False
    else:
        lines = chain([first_line], file)
        has_labels = any(LABEL_PREFIX in line and _LABEL.search(line) for line in lines)
    file.seek(0)
    return has_labels


def _is_header(line: str, selection: ColumnSelection) -> bool:
    cells = re.split(f"[{SEPARATORS}]", line)
    return len(cells) > 1 and selection.count_matching_roles(cells) == len(selection.columns)


def is_plain_text(file: TextIO, selection: ColumnSelection) -> bool:
    """Return whether a .txt file has one unlabelled text per line.

    A file to predict is a table only if `selection` or a tab-separated header says so.
    """
    first_cells = file.readline().split("\t")
    file.seek(0)
    is_table = selection.header or (
        len(first_cells) > 1 and selection.count_matching_roles(first_cells)
    )
    return selection.columns == {"text": None} and not is_table


def read_texts(file: TextIO) -> RawTable:
    """Read each line as a row with the single column "text"."""
    return RawTable(enumerate(([line.rstrip("\r\n")] for line in file), 1), ["text"])


def read_fasttext(file: TextIO) -> RawTable:
    """Read each line as a row with the columns "text" and "label", which is a list."""

    def iterate_records() -> Iterator[Record]:
        for line_number, line in enumerate(file, 1):
            parts = _LABEL.split(line.rstrip("\r\n"))
            text = _COMMENT.split("".join(parts[::2]))[0]
            yield line_number, [text.strip(), parts[1::2]]

    return RawTable(iterate_records(), ["text", "label"], {"text": "text"})
