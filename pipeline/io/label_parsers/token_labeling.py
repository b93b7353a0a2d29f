"""A tag per token, or character spans. Entities come out in IOB2, whatever their scheme."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal, override

from pipeline.common.errors import UserError
from pipeline.io.character_spans import MISALIGNED_NOTE, tag_character_spans
from pipeline.io.column_selection import SENTENCE_NAME, normalize_column_name
from pipeline.io.label_parsers import LabelParser, ParsedRow
from pipeline.io.list_cells import TOKEN_COLUMNS, has_spans, parse_list_cell, parse_token_list
from pipeline.io.raw_table import convert_to_text
from pipeline.io.table_reader import TableReader, TableRow
from pipeline.tasks.tagging.schemes import (
    OUTSIDE,
    encode_iob2,
    extract_spans,
    is_entity_scheme,
    is_entity_tag,
)
from pipeline.tasks.tagging.tokenized_text import TokenizedText, join_tokens, tokenize_text

# "prefixed" is IOB1, IOB2, BIOES or the like; "io" has bare types beside O; "plain" marks no
# entities.
type Scheme = Literal["prefixed", "io", "plain"]
type TaggedRow = tuple[
    TableRow, list[str], list[str]
]  # with its tokens, and its tags if it has any
MAX_MISALIGNED_SHARE = 0.6  # of the spans; with more, their offsets do not count characters
MIN_OUTSIDE_SHARE = 0.15  # of the tokens; a rarer O may be a part of speech
_SUFFIXED_TAG = re.compile(r"(.{2,})[-_]([BI])")


class TokenLabelingParser(LabelParser):
    tokeniser = "spaces"

    @classmethod
    @override
    def matches_sample(cls, table: TableReader) -> bool:
        sample = [(text, answers[0]) for text, answers in table.list_sample_rows() if answers]
        if any(has_spans(answer) for _, answer in sample):
            return True
        match_count = 0
        single_tags = []
        is_token_column = str(table.layout.describe_text()).lower() in TOKEN_COLUMNS
        for text, answer in sample:
            tags = _list_tags(answer)
            word_count = len(convert_to_text(text).split())
            if isinstance(text, TokenizedText) or parse_token_list(text):
                match_count += len(tags) > 1 or bool(parse_list_cell(answer))
            elif len(tags) > 1:
                has_entities = OUTSIDE in tags and all(map(is_entity_tag, tags))
                match_count += has_entities or (is_token_column and len(tags) == word_count)
            elif word_count <= 1:
                single_tags += tags
        has_row_per_token = len(single_tags) > 0.9 * len(sample) and OUTSIDE in single_tags
        return match_count > len(sample) / 2 or (
            has_row_per_token and is_entity_scheme(single_tags)
        )

    @override
    def parse_rows(self, table: TableReader, rows: Iterable[TableRow]) -> Iterator[ParsedRow]:
        rows = list(rows)
        answers = [answer for row in rows for answer in row.answers]
        if any(map(has_spans, answers)) or not any(map(_list_tags, answers)):
            tagged_rows = _read_character_spans(table, rows)
        else:
            if all(parse_list_cell(a) is None and len(_list_tags(a)) <= 1 for a in answers):
                rows = _join_token_rows(table, rows)
            tagged_rows = [_read_tags(table, row) for row in rows]
            scheme = self._select_scheme(
                table, Counter(tag for *_, tags in tagged_rows for tag in tags)
            )
            tagged_rows = [
                (row, tokens, _convert_to_iob2(table, row, tags, scheme))
                for row, tokens, tags in tagged_rows
            ]
        for row, tokens, tags in tagged_rows:
            yield row._replace(text=join_tokens(tokens)), tags or None

    def _select_scheme(self, table: TableReader, tag_counts: Counter[str]) -> Scheme:
        if self.known_keys and not is_entity_scheme(list(self.known_keys)):
            return "plain"
        other_tags = [tag for tag in tag_counts if tag.upper() != OUTSIDE]
        prefixed_count = sum(
            is_entity_tag(_move_suffix(tag)) and len(tag) > 1 for tag in other_tags
        )
        if 2 * prefixed_count > len(other_tags) or set(other_tags) <= {"B", "I"}:
            return "prefixed"
        ((top_tag, top_count),) = tag_counts.most_common(1)
        outside_count = tag_counts[OUTSIDE] + tag_counts[OUTSIDE.lower()]
        if outside_count > (0 if self.known_keys else MIN_OUTSIDE_SHARE * tag_counts.total()):
            return "io"
        if top_tag.isdecimal() and 2 * top_count > tag_counts.total() and not self.is_requested:
            raise UserError(
                f"{table.path}: the tags are numbers, and most are {top_tag}, so they may mark "
                "entities. Replace them "
                "by their names, such as O and B-PER; or give --task token_labeling to score "
                "each token alone"
            )
        return "plain"


def _list_tags(answer: Any) -> list[str]:
    """Return the tags in a list, or in a text that separates them by spaces or commas."""
    items = parse_list_cell(answer)
    if items is not None:
        return list(map(convert_to_text, items))
    text = convert_to_text(answer)
    is_comma_separated = "," in text and all(is_entity_tag(tag.strip()) for tag in text.split(","))
    return text.replace(",", " ").split() if is_comma_separated else text.split()


def _join_token_rows(table: TableReader, rows: list[TableRow]) -> list[TableRow]:
    """Return a row per sentence, from a row per token.

    A sentence ends at a blank row, or where a column such as `sentence_id` has a new value.
    """
    names = table.list_other_columns()
    id_indices = [
        i for i, name in names.items() if SENTENCE_NAME.fullmatch(normalize_column_name(name))
    ]
    sentences: list[list[TableRow]] = []
    previous_id = ""
    for row in rows:
        sentence_id = (
            "".join(convert_to_text(row.cells[index]) for index in id_indices) or previous_id
        )
        if not sentences or sentence_id != previous_id or row.number > sentences[-1][-1].number + 1:
            sentences.append([])
        sentences[-1].append(row)
        previous_id = sentence_id
    if len(sentences) == 1 and not id_indices:
        raise UserError(
            f"{table.path} has one tag per row, but neither blank rows nor a column sentence_id "
            "between its sentences; for one label per text, give --task single_label"
        )
    return [
        rows[0]._replace(
            text=TokenizedText.from_tokens([row.text.strip() for row in rows]),
            answers=[[convert_to_text(list(row.answers)) for row in rows]],
        )
        for rows in sentences
    ]


def _read_tags(table: TableReader, row: TableRow) -> TaggedRow:
    tokens = row.text.tokens if isinstance(row.text, TokenizedText) else row.text.split()
    if len(row.answers) > 1:
        raise table.create_line_error(row.line, "several annotators' tags; keep one per text")
    tags = _list_tags(row.answers[0]) if row.answers else []
    if tags and len(tags) != len(tokens):
        raise table.create_line_error(row.line, f"{len(tokens)} tokens but {len(tags)} tags")
    for index, tag in enumerate(tags):
        if not tag.strip():
            raise table.create_line_error(
                row.line, f"token {index + 1}, {tokens[index]!r}, has no tag"
            )
    return row, tokens, [tag.strip() for tag in tags]


def _move_suffix(tag: str) -> str:
    """Return "B-PER" for "PER-B", and any other tag as it is."""
    match = None if is_entity_tag(tag) else _SUFFIXED_TAG.fullmatch(tag)
    return f"{match[2]}-{match[1]}" if match else tag


def _convert_to_iob2(
    table: TableReader, row: TableRow, tags: list[str], scheme: Scheme
) -> list[str]:
    if scheme == "plain":
        return tags
    if scheme == "io":
        tags = [tag if tag.upper() == OUTSIDE else f"I-{tag}" for tag in tags]
    tags = list(map(_move_suffix, tags))
    for index, tag in enumerate(tags):
        if not is_entity_tag(tag):
            raise table.create_line_error(
                row.line,
                f"token {index + 1} of this text has the tag {tag!r}, where the others are O or "
                "like B-PER",
            )
    return encode_iob2(extract_spans(tags), len(tags))


def _read_character_spans(table: TableReader, rows: list[TableRow]) -> list[TaggedRow]:
    if len(table.layout.text_indices) > 1:
        raise UserError(f"{table.path}: character spans need one --text column, not several")
    tagged_rows = []
    span_count = 0
    for row in rows:
        text = tokenize_text(row.text)
        item_lists = [parse_list_cell(answer) or _list_tags(answer) for answer in row.answers]
        span_count += sum(map(len, item_lists))
        tags = tag_character_spans(table, row, text, item_lists) if item_lists else []
        tagged_rows.append((row, text.tokens, tags))
    misaligned_count = table.get_count(MISALIGNED_NOTE, "span")
    if misaligned_count > max(10, MAX_MISALIGNED_SHARE * span_count):
        raise UserError(
            f"{table.path}: {misaligned_count:,} of {span_count:,} spans are off token "
            "boundaries. Their "
            "offsets must count characters, not tokens, and their ends must be exclusive"
        )
    return tagged_rows
