"""The prediction for one text under token labelling."""

from typing import NamedTuple, TypedDict

from pipeline.tasks.tagging.schemes import extract_spans
from pipeline.tasks.tagging.tokenized_text import TokenizedText


class Entity(TypedDict):
    start: int  # in characters of the text
    end: int  # exclusive
    label: str
    text: str
    probability: float  # the lowest of its tokens' tags


class TaggedText(NamedTuple):
    tokens: list[str]
    tags: list[str]
    entities: list[Entity]  # empty for tags such as parts of speech


def build_tagged_text(
    text: TokenizedText, tags: list[str], probabilities: list[float], has_entities: bool
) -> TaggedText:
    """Return `text` with its `tags`, which have `probabilities`, and the entities they mark."""
    entities = []
    for first_token, end_token, label in extract_spans(tags) if has_entities else ():
        start = text.spans[first_token][0]
        end = text.spans[end_token - 1][1]
        probability = round(min(probabilities[first_token:end_token]), 6)
        entities.append(
            Entity(start=start, end=end, label=label, text=text[start:end], probability=probability)
        )
    return TaggedText(text.tokens, tags, entities)
