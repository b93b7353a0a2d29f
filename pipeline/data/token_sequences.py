"""Texts as token ids, concatenated into one array."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy import ndarray

UNKNOWN_TOKEN_ID = 0  # the id of out-of-vocabulary tokens; other ids start at 1
_NO_COUNTS = np.zeros(0, np.float32)


class TokenSequences(NamedTuple):
    """A ragged array of token ids, with a row per text."""

    tokens: ndarray  # int32
    offsets: ndarray  # int64; text i is tokens[offsets[i] : offsets[i + 1]]
    counts: ndarray = _NO_COUNTS  # float32 per token, for bags of words

    @classmethod
    def from_token_ids(cls, texts: Iterable[Iterable[int]]) -> TokenSequences:
        """Concatenate `texts`, each an iterable of token ids."""
        offsets = array("q", [0])
        tokens = array("i")
        for text in texts:
            tokens.extend(text)
            offsets.append(len(tokens))
        return cls(np.array(tokens, np.int32), np.array(offsets, np.int64))

    @property
    def lengths(self) -> ndarray:
        """The number of tokens in each text."""
        return np.diff(self.offsets)

    def to_bags_of_words(self) -> TokenSequences:
        """Return each text's distinct token ids, ascending and without `UNKNOWN`, with counts."""
        if len(self.counts):
            return self
        rows = np.repeat(np.arange(len(self.offsets) - 1), self.lengths)
        pairs = (rows << 32 | self.tokens)[
            self.tokens != UNKNOWN_TOKEN_ID
        ]  # (row, token id) as one int64
        pairs, counts = np.unique(pairs, return_counts=True)
        offsets = np.searchsorted(pairs >> 32, np.arange(len(self.offsets)))
        tokens = (pairs & 0xFFFFFFFF).astype(np.int32)
        return TokenSequences(tokens, offsets, counts.astype(np.float32))

    def find_frequent_tokens(self, rows: ndarray, min_row_count: int) -> ndarray:
        """Return the ids, ascending, that occur in at least `min_row_count` of the texts `rows`."""
        bags = self.to_bags_of_words()
        is_selected = np.zeros(len(self.offsets) - 1, bool)
        is_selected[rows] = True
        row_counts = np.bincount(bags.tokens[np.repeat(is_selected, bags.lengths)])
        return np.flatnonzero(row_counts >= min_row_count)

    def map_token_ids(self, id_map: ndarray) -> TokenSequences:
        """Replace each id n with `id_map[n]`. Bags of words drop the ids that become `UNKNOWN`."""
        tokens = id_map[self.tokens]
        if len(self.counts) == 0:
            return self._replace(tokens=tokens)
        kept_indices = np.flatnonzero(tokens)
        offsets = np.searchsorted(kept_indices, self.offsets)
        return TokenSequences(tokens[kept_indices], offsets, self.counts[kept_indices])


def encode_tokens(texts: Iterable[Iterable[str]]) -> tuple[TokenSequences, list[str]]:
    """Return the texts as token ids, and the words in order of first use; id n is words[n - 1]."""
    id_by_word: dict[str, int] = defaultdict(count(1).__next__)
    sequences = TokenSequences.from_token_ids(map(id_by_word.__getitem__, text) for text in texts)
    return sequences, list(id_by_word)
