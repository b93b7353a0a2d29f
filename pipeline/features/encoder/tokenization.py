"""Tokenizes texts for an encoder, and truncates the long ones."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy import ndarray

from pipeline.data.token_sequences import TokenSequences

USUAL_CHARACTERS_PER_TOKEN = 30  # an upper bound, so a long text's start alone is tokenised first


class EncoderTokenizer(ABC):
    """Gives the token ids of `prefix` and a text, at most `max_token_count` of them."""

    prefix: str
    max_token_count: float
    is_bag_of_tokens = False  # as model2vec's models are

    @abstractmethod
    def tokenize_plain(self, texts: list[str], max_length: int) -> list[list[int]]:
        """Return the ids of the prefix and each text, with special tokens, cut to `max_length`."""

    def tokenize(self, texts: Sequence[str]) -> tuple[TokenSequences, ndarray]:
        """Return the token ids, and a mask of the texts that were truncated."""
        texts = [text.encode(errors="replace").decode().strip() for text in texts]
        token_ids, is_truncated = self._tokenize_stripped(texts)
        empty_ids = [] if self.is_bag_of_tokens else [0]
        return TokenSequences.from_token_ids(ids or empty_ids for ids in token_ids), np.array(
            is_truncated
        )

    def _tokenize_stripped(self, texts: list[str]) -> tuple[list[list[int]], list[bool]]:
        limit = int(self.max_token_count)
        starts = [text[: USUAL_CHARACTERS_PER_TOKEN * limit] for text in texts]
        token_ids = self.tokenize_plain(starts, limit + 1)
        is_truncated = []
        for index, (text, start) in enumerate(zip(texts, starts, strict=True)):
            if len(token_ids[index]) <= limit and len(start) < len(text):  # spaces, for example
                start = text
                (token_ids[index],) = self.tokenize_plain([text], limit + 1)
            is_truncated.append(len(token_ids[index]) > limit)
            if is_truncated[-1]:
                (token_ids[index],) = self.tokenize_plain([start], limit)
        return token_ids, is_truncated


def infer_prefix_from_name(name: str) -> str:
    """Return the prefix that only an E5 model's card states; "" for any other model."""
    is_e5 = re.search(r"\be5-(small|base|large)(?!.*instruct)", Path(name).name.lower())
    return "query: " if is_e5 else ""


def describe_truncation(text_count: int) -> list[str]:
    """Return a note that `text_count` texts were truncated, or no note if that is 0."""
    note = f"{text_count:,} text(s) are too long for the encoder, which reads only their start"
    return [note] if text_count else []
