"""A text with the character offsets of its tokens."""

from collections.abc import Iterable, Sequence
from typing import Self

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# Hyphens and clitics are split off, since an entity may end before them.
_TOKEN = regex.compile(
    rf"""(?xV1)
    (?:https?://|www\.)\S*[^\s.,;:!?)\]"'’”]
    | (?<![\w.+-])[\w.+-]{{1,64}}@\w[\w-]*(?:\.[\w-]+)+  # an email address
    | (?<!\w)[@\#]\w+
    | (?:\p{{Lu}}\.){{2,}}
    | \d+(?:[.,:]\d+)+
    | (?<=\w)(?i:['’](?:s|re|ve|ll|d|m)\b)
    | [\w--[{_UNSPACED}]]+(?:['’](?!(?i:s|re|ve|ll|d|m)\b)[\w--[{_UNSPACED}]]+)*
    | (?![\s\p{{Cc}}\p{{Cf}}])\X"""
)


class TokenizedText(str):
    """A text whose tokens are known. `spans` has each one's start and exclusive end."""

    spans: Sequence[tuple[int, int]]

    @classmethod
    def from_spans(cls, text: str, spans: Sequence[tuple[int, int]]) -> Self:
        """Return `text` with the tokens at `spans`."""
        tokenized = cls(text)
        tokenized.spans = spans
        return tokenized

    @classmethod
    def from_tokens(cls, tokens: Sequence[str]) -> Self:
        """Return `tokens` joined by spaces."""
        spans = []
        start = 0
        for token in tokens:
            spans.append((start, start + len(token)))
            start += len(token) + 1
        return cls.from_spans(" ".join(tokens), spans)

    @classmethod
    def locate_tokens(cls, tokens: Sequence[str], text: str) -> Self:
        """Return `text` with `tokens`, if it has them in that order, and else `tokens` joined."""
        spans = []
        end = 0
        for token in tokens:
            start = text.find(token, end)
            if start < 0:
                return cls.from_tokens(tokens)
            end = start + len(token)
            spans.append((start, end))
        return cls.from_spans(text, spans)

    @property
    def tokens(self) -> list[str]:
        return [self[start:end] for start, end in self.spans]


def tokenize_text(text: str) -> TokenizedText:
    """Return `text` with its tokens: its own if it has them, and else words and symbols."""
    if isinstance(text, TokenizedText):
        return text
    return TokenizedText.from_spans(text, [match.span() for match in _TOKEN.finditer(text)])


def join_tokens(tokens: Iterable[str]) -> TokenizedText:
    """Return the text that a model reads, in which a space occurs only between two tokens."""
    return TokenizedText.from_tokens([token.replace(" ", "\N{NO-BREAK SPACE}") for token in tokens])
