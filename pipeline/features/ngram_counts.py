"""Counts word 1- and 2-grams, and character 3- to 5-grams within words.

scikit-learn's vectoriser splits every occurrence of a word again. Here each distinct word is
split once, and an n-gram is identified by a 64-bit hash.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy import ndarray
from scipy import sparse

from pipeline.data.corpus import Corpus
from pipeline.kernels.ngram_counts import count_text_ngrams
lazy from pipeline.kernels.simd import CsrArrays

TOKENISER = "unicode"
CHARACTER_NGRAM_SIZES = (3, 4, 5)


class NgramCounts(NamedTuple):
    counts: sparse.csr_matrix  # (text, n-gram) as 1 + log(count); the word n-grams come first
    keys: ndarray  # each column's hash
    word_column_count: int  # of words and pairs of words


def count_ngrams(corpus: Corpus) -> NgramCounts:
    """Return the sublinear n-gram counts of the corpus, whatever its own tokeniser."""
    if corpus.tokeniser != TOKENISER:
        corpus = Corpus(corpus.texts, TOKENISER)
    sequences, words = corpus.tokenized
    word_keys = hash_words(words)
    tokens = sequences.tokens - 1
    begins_pair = np.ones(len(tokens), bool)
    begins_pair[sequences.offsets[1:][sequences.lengths > 0] - 1] = False
    pair_hashes = combine_hashes(word_keys[tokens[:-1]], word_keys[tokens[1:]])
    pair_ids, pair_keys = pd.factorize(pair_hashes[begins_pair[:-1]])
    pairs = np.full(len(tokens), -1, np.int32)
    pairs[begins_pair] = len(words) + pair_ids

    word_column_count = len(words) + len(pair_keys)
    substrings, substring_keys = _count_character_ngrams(words, word_column_count)
    keys = np.concatenate([word_keys, pair_keys, substring_keys])
    offsets, columns, counts = count_text_ngrams(
        sequences.offsets, tokens, pairs, substrings, len(keys)
    )
    matrix = sparse.csr_matrix(
        (1 + np.log(counts), columns, offsets), (len(offsets) - 1, len(keys))
    )
    return NgramCounts(matrix, keys, word_column_count)


def combine_hashes(first: ndarray, second: ndarray) -> ndarray:
    """Hash ordered pairs of uint64. Saved models hold the results, so this must never change."""
    keys = (first ^ first >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15) + second
    combined: ndarray = (keys ^ keys >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return combined


def _list_characters(words: list[str]) -> tuple[ndarray, ndarray]:
    """Return the code points of `words`, each word between two spaces, and their word indices."""
    sizes = np.fromiter(map(len, words), np.int64, len(words)) + 2
    padded = "".join(f" {word} " for word in words).encode("utf-32-le", "surrogatepass")
    return np.frombuffer(padded, "<u4").astype(np.uint64), np.repeat(np.arange(len(words)), sizes)


def hash_words(words: list[str]) -> ndarray:
    """Return a uint64 per word. Saved models hold the results, so this must never change."""
    code_points, word_indices = _list_characters(words)
    starts = np.flatnonzero(np.diff(word_indices, prepend=-1))
    positions = (np.arange(len(code_points)) - starts[word_indices]).astype(np.uint64)
    character_hashes = combine_hashes(combine_hashes(code_points, positions), code_points)
    return np.add.reduceat(character_hashes, starts)


def _count_character_ngrams(words: list[str], first_column: int) -> tuple[CsrArrays, ndarray]:
    """Return the words' character n-gram counts (word, column), and the n-grams' hashes."""
    code_points, word_indices = _list_characters(words)
    window_hashes = code_points
    ngram_words, ngram_hashes = [], []
    for size in range(2, max(CHARACTER_NGRAM_SIZES) + 1):
        window_hashes = combine_hashes(window_hashes[:-1], code_points[size - 1 :])
        if size in CHARACTER_NGRAM_SIZES:
            is_inside_word = word_indices[: len(window_hashes)] == word_indices[size - 1 :]
            ngram_words.append(word_indices[size - 1 :][is_inside_word])
            ngram_hashes.append(window_hashes[is_inside_word])
    columns, ngram_keys = pd.factorize(np.concatenate(ngram_hashes))
    entries, counts = np.unique(np.concatenate(ngram_words) << 32 | columns, return_counts=True)
    offsets = np.searchsorted(entries >> 32, np.arange(len(words) + 1))
    columns = (entries & 0xFFFFFFFF).astype(np.int32) + first_column
    return (offsets, columns, counts.astype(np.float32)), ngram_keys
