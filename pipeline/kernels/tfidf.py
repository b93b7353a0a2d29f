"""Weights and normalises counts in one pass, dropping the n-grams that training never saw."""

import numpy as np
from numpy import ndarray

from pipeline.kernels.deferred import deferred_kernel
lazy from pipeline.kernels.simd import CsrArrays


@deferred_kernel(lambda counts, *_: len(counts[1]))
def count_documents(counts: CsrArrays, rows: ndarray, column_count: int) -> ndarray:
    """Return, for each column of `counts`, the number of `rows` that have an entry in it."""
    offsets, indices, _ = counts
    document_counts = np.zeros(column_count, np.int32)
    for row in rows:
        for column in indices[offsets[row] : offsets[row + 1]]:
            document_counts[column] += 1
    return document_counts


@deferred_kernel(lambda counts, *_: len(counts[1]))
def compute_tfidf(
    counts: CsrArrays, column_map: ndarray, idf: ndarray, word_column_count: int, norm: float
) -> CsrArrays:
    """Return the TF-IDF matrix of `counts` (row, n-gram).

    Args:
        counts: The term frequencies.
        column_map: The output column of each input column, or -1 to drop it.
        idf: The inverse document frequency of each output column.
        word_column_count: The number of leading input columns that are word n-grams.
        norm: The L2 norm to which a row's word n-grams, and separately its others, are scaled.
    """
    offsets, indices, values = counts
    new_offsets = np.zeros(len(offsets), np.int32)
    new_indices = np.empty(len(indices), np.int32)
    new_values = np.empty(len(indices), np.float32)
    end = 0
    for row in range(len(offsets) - 1):
        for is_word in (True, False):
            start = end
            squared_norm = np.float64(0)
            for entry in range(offsets[row], offsets[row + 1]):
                if (indices[entry] < word_column_count) == is_word and column_map[
                    indices[entry]
                ] >= 0:
                    new_indices[end] = column_map[indices[entry]]
                    new_values[end] = values[entry] * idf[new_indices[end]]
                    squared_norm += new_values[end] * new_values[end]
                    end += 1
            new_values[start:end] *= norm / np.sqrt(squared_norm)
        new_offsets[row + 1] = end
    return new_offsets, new_indices[:end], new_values[:end]
