"""Sparse features of each token and its neighbours, as a CRF would have them."""

import re
from typing import override

import numpy as np
import pandas as pd
import regex
from numpy import ndarray
from scipy.sparse import csr_matrix

from pipeline.data.corpus import Corpus
from pipeline.features.ngram_counts import NgramCounts, combine_hashes, hash_words
from pipeline.features.tfidf import TfidfExtractor

# A template lists (attribute, offset) pairs. Its index is part of the keys in saved models.
_OWN_ATTRIBUTES = "word lower shape prefix1 prefix2 prefix3 suffix1 suffix2 suffix3 suffix4".split()
_OWN_TEMPLATES = [[(attribute, 0)] for attribute in _OWN_ATTRIBUTES]
_CONTEXT_TEMPLATES = [
    *([(attribute, offset)] for attribute in ("lower", "shape") for offset in (-2, -1, 1, 2)),
    *([("suffix3", offset)] for offset in (-1, 1)),
    [("lower", -1), ("lower", 0)],
    [("lower", 0), ("lower", 1)],
    [("shape", -1), ("shape", 0), ("shape", 1)],
]
_SHAPE_CLASSES = {
    "X": regex.compile(r"\p{Lu}"),
    "x": regex.compile(r"[^\P{L}X]"),
    "d": regex.compile(r"\d"),
}
_REPEATED_CHARACTER = re.compile(r"(.)\1{2,}")


class TokenTemplateExtractor(TfidfExtractor):
    """A row per token. Its own features and its context's are normalized separately."""

    @override
    def extract_features(self, corpus: Corpus) -> tuple[NgramCounts, list[str]]:
        sequences, words = corpus.tokenized
        hashes = {
            name: hash_words(values)[sequences.tokens - 1]
            for name, values in _compute_attributes(words).items()
        }
        text_indices = np.repeat(np.arange(len(sequences.lengths)), sequences.lengths)
        columns = []
        keys: list[ndarray] = []
        for index, template in enumerate(_OWN_TEMPLATES + _CONTEXT_TEMPLATES, 1):
            template_keys = np.full(len(text_indices), index, np.uint64)
            for attribute, offset in template:
                neighbours = _shift_within_texts(hashes[attribute], text_indices, offset)
                template_keys = combine_hashes(template_keys, neighbours)
            codes, distinct_keys = pd.factorize(template_keys)
            columns.append(codes + sum(map(len, keys)))
            keys.append(distinct_keys)

        indices = np.stack(columns, axis=1).ravel()
        offsets = np.arange(0, len(indices) + 1, len(columns))
        shape = len(text_indices), sum(map(len, keys))
        counts = csr_matrix((np.ones(len(indices), np.float32), indices, offsets), shape)
        own_column_count = sum(map(len, keys[: len(_OWN_TEMPLATES)]))
        return NgramCounts(counts, np.concatenate(keys), own_column_count), []


def _compute_attributes(words: list[str]) -> dict[str, list[str]]:
    """Return each attribute's value for each of `words`."""
    lower_words = [word.lower() for word in words]
    attributes = {
        "word": words,
        "lower": lower_words,
        "shape": list(map(compute_word_shape, words)),
    }
    for size in range(1, 5):
        attributes[f"prefix{size}"] = [word[:size] for word in lower_words]
        attributes[f"suffix{size}"] = [word[-size:] for word in lower_words]
    return attributes


def compute_word_shape(word: str) -> str:
    """Return "Xxx-dd" for "Boeing-747": character classes, with at most two alike in a row."""
    for symbol, pattern in _SHAPE_CLASSES.items():
        word = pattern.sub(symbol, word)
    return _REPEATED_CHARACTER.sub(r"\1\1", word)


def _shift_within_texts(values: ndarray, text_indices: ndarray, offset: int) -> ndarray:
    """Return the value of the token at `offset` from each token, or 0 outside its text."""
    indices = np.arange(len(values)) + offset
    clipped = indices.clip(0, len(values) - 1)
    is_inside = (indices == clipped) & (text_indices[clipped] == text_indices)
    return np.where(is_inside, values[clipped], np.uint64(0))
