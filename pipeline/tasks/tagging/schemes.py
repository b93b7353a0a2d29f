"""Converts between tagging schemes and spans."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

BEGIN, INSIDE, OUTSIDE = "B", "I", "O"
UNTYPED_ENTITY = "entity"  # the type of the tags "B" and "I"
_ENTITY_TAG = re.compile(r"([BIESLUM])(?:[-_](.+))?|O", re.IGNORECASE | re.DOTALL)
_LAST_PREFIXES = "ESLU"  # of BIOES and BILOU; an entity ends with such a tag
_FIRST_PREFIXES = "BSU"


class Span(NamedTuple):
    """A labelled range of tokens or of characters. `end` is exclusive."""

    start: int
    end: int
    label: str


def is_entity_tag(tag: str) -> bool:
    """Return whether `tag` is of IOB1, IOB2, BIOES, BILOU or BMES."""
    return bool(_ENTITY_TAG.fullmatch(tag))


def is_entity_scheme(tags: Sequence[str]) -> bool:
    """Return whether all the distinct `tags` are entity tags, and some mark an entity."""
    return all(map(is_entity_tag, tags)) and any(len(tag) > 1 for tag in tags)


def split_tag(tag: str) -> tuple[str, str]:
    """Return an entity tag's upper-case prefix and its type, which is empty for O."""
    prefix = tag[0].upper()
    return prefix, "" if prefix == OUTSIDE else tag[2:] or UNTYPED_ENTITY


def extract_spans(tags: Iterable[str]) -> list[Span]:
    """Return the entities of one text's tags, in any scheme. A stray I- tag begins an entity."""
    spans: list[Span] = []
    open_type = None
    for index, (prefix, entity_type) in enumerate(map(split_tag, tags)):
        if prefix not in _FIRST_PREFIXES and entity_type.lower() == open_type:
            spans[-1] = spans[-1]._replace(end=index + 1)
        elif prefix != OUTSIDE:
            spans.append(Span(index, index + 1, entity_type))
        open_type = None if prefix in _LAST_PREFIXES + OUTSIDE else entity_type.lower()
    return spans


def encode_iob2(spans: Iterable[Span], token_count: int) -> list[str]:
    """Return a tag per token, for token `spans` that do not overlap."""
    tags = [OUTSIDE] * token_count
    for start, end, label in spans:
        tags[start:end] = [f"{BEGIN}-{label}", *[f"{INSIDE}-{label}"] * (end - start - 1)]
    return tags
