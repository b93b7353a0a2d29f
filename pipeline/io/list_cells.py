"""Interprets cells that hold lists: of labels, of tokens, of tags or of character spans."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

from numpy import ndarray

from pipeline.io.column_selection import ColumnSelection, normalize_column_name
from pipeline.tasks.tagging.schemes import Span

_QUOTED_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_QUOTED_LIST = re.compile(rf"[\[({{](?:(?:{_QUOTED_ITEM.pattern})[,\s]*)*[\])}}]|set\(\)")
_NUMPY_STRING = re.compile(rf"np\.str_\(({_QUOTED_ITEM.pattern})\)")
_NUMBER_LIST = re.compile(r"\[[\d.,\s-]+\]")
_SPAN_COLUMNS = ("spans", "entities", "ents", "label", "labels")
MIN_SPAN_ROW_SHARE = 0.1  # for a column of any other name to be taken
TOKEN_COLUMNS = ("tokens", "words")
_TAG_COLUMNS = ("ner_tags", "tags", "labels", "label", "ner", "upos", "pos_tags")


def parse_list_cell(cell: object) -> list[Any] | None:
    """Return the items of a list, or of one that JSON, pandas or NumPy wrote as text; else None."""
    if isinstance(cell, list | tuple | ndarray):
        return list(cell)
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=str)
    if not isinstance(cell, str) or not cell.startswith(("[", "(", "{", "set(")):
        return None
    cell = _NUMPY_STRING.sub(r"\1", cell)
    with suppress(ValueError, SyntaxError, RecursionError):
        if _NUMBER_LIST.fullmatch(cell):
            return list(map(float, cell[1:-1].replace(",", " ").split()))
        with suppress(ValueError):
            if cell.startswith("["):
                return list(json.loads(cell))
        if _QUOTED_LIST.fullmatch(cell):  # item by item, since NumPy writes no commas
            return list(map(ast.literal_eval, _QUOTED_ITEM.findall(cell)))
        if cell.startswith(("[[", "[(", "[{")):
            return list(ast.literal_eval(cell))
    return None


def parse_token_list(cell: object) -> list[str] | None:
    """Return the tokens in `cell`, or None if it is no list of texts."""
    items = parse_list_cell(cell)
    tokens = [item.get("text") if isinstance(item, dict) else item for item in items or ()]
    is_token_list = items is not None and all(isinstance(token, str) for token in tokens)
    return list(map(str, tokens)) if is_token_list else None


def parse_span(item: object) -> Span | None:
    """Return a character span in the form of doccano, Label Studio, Prodigy or spaCy; else None."""
    if isinstance(item, dict):
        labels = parse_list_cell(item.get("labels")) or [item.get("label", item.get("type"))]
        item = (
            item.get("start", item.get("start_offset")),
            item.get("end", item.get("end_offset")),
            labels[0],
        )
    if not isinstance(item, list | tuple | ndarray) or len(item) != 3:
        return None
    start, end, label = item
    if isinstance(start, Integral) and isinstance(end, Integral) and label not in (None, ""):
        return Span(int(start), int(end), str(label).strip())
    return None


def has_spans(cell: object) -> bool:
    """Return whether `cell` is a list of one or more character spans."""
    items = parse_list_cell(cell)
    return bool(items and all(map(parse_span, items)))


def suggest_token_columns(
    header: list[str], rows: Sequence[Sequence[object]], selection: ColumnSelection
) -> dict[str, str]:
    """Return, by role, the columns of spans, or of tokens and tags, that some first `rows` show.

    Unless tokens are expected, any other column with a usual name for labels takes precedence.
    """
    if selection.expects_tokens is False:
        return {}
    columns = {
        normalize_column_name(name): [row[index] if index < len(row) else None for row in rows]
        for index, name in enumerate(header)
    }
    name_by_key = {normalize_column_name(name): name for name in header}
    token_key = next(
        (key for key in TOKEN_COLUMNS if any(map(parse_token_list, columns.get(key, ())))), None
    )
    if "label" not in selection.columns:
        return {"text": name_by_key[token_key]} if token_key else {}

    def has_tags(key: str) -> bool:
        pairs = zip(columns[token_key], columns[key], strict=True) if token_key else ()
        lists = ((parse_list_cell(tokens) or [], parse_list_cell(tags)) for tokens, tags in pairs)
        return (
            sum(tags is not None and len(tokens) == len(tags) for tokens, tags in lists)
            > len(rows) / 2
        )

    def has_span_cells(key: str) -> bool:
        min_count = (
            0
            if key in _SPAN_COLUMNS or selection.expects_tokens
            else MIN_SPAN_ROW_SHARE * len(rows)
        )
        return sum(map(has_spans, columns[key])) > min_count

    label_keys = [key for key in selection.get_candidate_names("label") if key in columns]
    if selection.columns["label"] is None and (selection.expects_tokens or not label_keys):
        label_keys = [*(key for key in _TAG_COLUMNS if key in columns), *columns]
    for key in label_keys:
        if has_span_cells(key):
            return {"label": name_by_key[key]}
        if token_key and key != token_key and has_tags(key):
            return {"text": name_by_key[token_key], "label": name_by_key[key]}
    return {}
