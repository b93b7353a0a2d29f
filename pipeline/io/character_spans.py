"""Converts labelled character spans to a tag per token."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from pipeline.io.label_parsers import select_majority_items
from pipeline.io.list_cells import parse_span
from pipeline.io.table_reader import TableReader, TableRow
from pipeline.tasks.tagging.schemes import Span, encode_iob2
from pipeline.tasks.tagging.tokenized_text import TokenizedText

MISALIGNED_NOTE = "are off token boundaries, and grow to whole tokens"


class _TokenSpan(NamedTuple):
    span: Span  # of the tokens that a character span touches
    is_aligned: bool


def tag_character_spans(
    table: TableReader, row: TableRow, text: TokenizedText, item_lists: Sequence[Sequence[object]]
) -> list[str]:
    """Return IOB2 tags for each annotator's span items. Of overlapping spans, the longest stays."""
    span_lists = [_convert_to_token_spans(table, row, text, items) for items in item_lists]
    is_tagged = [False] * len(text.spans)
    kept_spans = []
    for span in sorted(
        select_majority_items(table, span_lists), key=lambda span: span.start - span.end
    ):
        if span.start >= span.end:
            table.count_row("hold no token, and are left out", row.line, "span")
        elif any(is_tagged[span.start : span.end]):
            table.count_row("overlap a longer one, and are left out", row.line, "span")
        else:
            is_tagged[span.start : span.end] = [True] * (span.end - span.start)
            kept_spans.append(span)
    return encode_iob2(kept_spans, len(text.spans))


def _convert_to_token_spans(
    table: TableReader, row: TableRow, text: TokenizedText, items: Sequence[object]
) -> list[Span]:
    spans = []
    for item in items:
        span = parse_span(item)
        if span is None:
            raise table.create_line_error(row.line, f"{str(item)[:80]} is no labelled span")
        spans.append(span)
    # Tools that are written in JavaScript may count an emoji as two characters.
    if spans and max(text, default="") > "\uffff":
        spans = max(
            (spans, _convert_from_utf16(text, spans)),
            key=lambda candidates: sum(_align_span(text, span).is_aligned for span in candidates),
        )
    token_spans = []
    for item, span in zip(items, spans, strict=True):
        _validate_span(table, row, span, item.get("text") if isinstance(item, dict) else None)
        token_span, is_aligned = _align_span(text, span)
        if not is_aligned and token_span.start < token_span.end:
            table.count_row(MISALIGNED_NOTE, row.line, "span")
        token_spans.append(token_span)
    return token_spans


def _convert_from_utf16(text: str, spans: list[Span]) -> list[Span]:
    offsets = list(accumulate((1 + (character > "\uffff") for character in text), initial=0))
    return [
        Span(bisect_left(offsets, start), bisect_left(offsets, end), label)
        for start, end, label in spans
    ]


def _align_span(text: TokenizedText, span: Span) -> _TokenSpan:
    start = bisect_right(text.spans, span.start, key=lambda token: token[1])
    end = bisect_left(text.spans, span.end, key=lambda token: token[0])
    is_aligned = (
        start < end
        and span.start <= text.spans[start][0]
        and text.spans[end - 1][1] <= span.end <= len(text)
    )
    return _TokenSpan(Span(start, end, span.label), is_aligned)


def _validate_span(table: TableReader, row: TableRow, span: Span, quoted_text: object) -> None:
    """Raise if `span` is outside the row's text, or covers another text than its file quotes."""
    if not 0 <= span.start < span.end <= len(row.text):
        raise table.create_line_error(
            row.line,
            f"the span from {span.start} to {span.end} is not within the text's "
            f"{len(row.text):,} characters",
        )
    covered_text = row.text[span.start : span.end]
    if isinstance(quoted_text, str):  # Label Studio quotes a line break as "\n"
        quoted_words, covered_words = (
            t.replace("\\n", " ").split() for t in (quoted_text, covered_text)
        )
        if quoted_words != covered_words:
            raise table.create_line_error(
                row.line,
                f"the span {quoted_text[:40]!r} has the offsets of {covered_text[:40]!r}; was "
                "the text edited?",
            )
