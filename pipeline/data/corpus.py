"""The input of a model's `featurise`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from numpy import ndarray

from pipeline.data.token_sequences import TokenSequences, encode_tokens
from pipeline.data.tokens import TOKENISERS

type CacheLocation = Literal["disk", "memory"] | None


@dataclass
class Corpus:
    """Raw texts, with the name of their tokeniser."""

    texts: Sequence[str]
    tokeniser: str
    vectors: ndarray | None = None  # (token id, dimension), for a model that reads word vectors
    device: str = "cpu"
    embedding_cache: CacheLocation = "disk"  # None for texts to predict

    @cached_property
    def tokenized(self) -> tuple[TokenSequences, list[str]]:
        """The texts as token ids, and the vocabulary; id n is vocabulary[n - 1]."""
        return encode_tokens(map(TOKENISERS[self.tokeniser], self.texts))
