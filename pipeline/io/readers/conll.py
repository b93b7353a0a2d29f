"""Reads CoNLL and CoNLL-U as a table with a row per sentence, whose cells are lists."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import TextIO

from pipeline.io.column_selection import SENTENCE_NAME, ColumnSelection
from pipeline.io.raw_table import RawTable, Record
from pipeline.tasks.tagging.conll import CONLLU_COLUMNS, is_token_line, parse_conll, split_fields
from pipeline.tasks.tagging.schemes import OUTSIDE, is_entity_scheme, is_entity_tag
from pipeline.tasks.tagging.tokenized_text import TokenizedText

SUFFIXES = (".conll", ".conllu", ".conll03", ".conll2003", ".iob", ".iob2", ".bio", ".bioes")
MAX_SAMPLE_CHARACTERS = 100_000
_SENTENCE_ENDS = frozenset(".!?。।؟")


def is_conll(file: TextIO, suffix: str, selection: ColumnSelection) -> bool:
    """Return whether `file` has a token and its tag per line, and blank lines between sentences."""
    if suffix in SUFFIXES:
        return True
    if selection.expects_tokens is False:
        return False
    lines = file.readlines(MAX_SAMPLE_CHARACTERS)
    file.seek(0)
    sentences = [
        rows
        for is_filled, block in groupby(lines, lambda line: bool(line.strip()))
        if is_filled and (rows := [split_fields(line) for line in block if is_token_line(line)])
    ]
    rows = [row for sentence in sentences for row in sentence]
    if len(rows) < 2 or any(
        SENTENCE_NAME.fullmatch(field.lower()) for field in rows[0][:-1] if "_" in field
    ):
        return False
    column_count = len(rows[len(rows) // 2])
    has_ids = sum(sentence[0][0] == "1" for sentence in sentences) > max(1, len(sentences) / 2)
    if column_count == len(CONLLU_COLUMNS) and has_ids:
        return True
    regular_rows = [row for row in rows if len(row) == column_count and " " not in "".join(row)]
    if column_count < 2 or len(regular_rows) < 0.9 * len(rows):
        return False
    tag_columns = range(2, column_count) if has_ids else [-1]
    tag_lists = ([row[i] for row in regular_rows if is_entity_tag(row[i])] for i in tag_columns)
    entity_tags = max(tag_lists, key=len, default=[])
    has_entities = len(entity_tags) > 0.9 * len(rows) and OUTSIDE in entity_tags
    if has_entities and (len(sentences) > 1 or selection.expects_tokens):
        return is_entity_scheme(entity_tags) or bool(selection.expects_tokens)
    # Other tags could be the labels of single words in a table with some empty rows.
    if len(sentences) < 2 or len(rows) < 2 * len(sentences):
        return False
    end_count = sum(not _SENTENCE_ENDS.isdisjoint(sentence[-1][:2]) for sentence in sentences)
    return end_count > len(sentences) / 2 or bool(
        selection.expects_tokens and "label" in selection.columns
    )


def read_conll(file: TextIO, path: Path) -> RawTable:
    """Read each sentence as a row. If the file marks documents, a last column numbers them."""
    conll = parse_conll(file.readlines(), str(path))
    has_documents = any(sentence.document for sentence in conll.sentences)

    def iterate_records() -> Iterator[Record]:
        for line, columns, document in conll.sentences:
            cells: list[object] = list(columns)
            cells[conll.token_index] = TokenizedText.from_tokens(columns[conll.token_index])
            yield line, [*cells, document] if has_documents else cells

    names = conll.column_names
    suggested_columns = {"text": names[conll.token_index]}
    if conll.tag_index != conll.token_index:
        suggested_columns["label"] = names[conll.tag_index]
    return RawTable(
        iterate_records(), [*names, "document"] if has_documents else names, suggested_columns
    )
