"""Counts each text's words, pairs of words and character n-grams in one pass."""

import numpy as np
from numpy import ndarray

from pipeline.kernels.deferred import deferred_kernel
lazy from pipeline.kernels.simd import CsrArrays


@deferred_kernel(lambda offsets, words, *_: 10 * len(words))
def count_text_ngrams(
    offsets: ndarray, words: ndarray, pairs: ndarray, substrings: CsrArrays, column_count: int
) -> CsrArrays:
    """Return the counts (text, column).

    The order of a row's entries decides how its sums round, so changing it changes results.

    Args:
        offsets: Text i has the tokens from `offsets[i]` to `offsets[i + 1]`.
        words: The column (token) of each token's word, which is also its row in `substrings`.
        pairs: The column (token) of the pair that each token begins, or -1.
        substrings: The counts (word, column) of each word's character n-grams.
        column_count: The number of columns.
    """
    word_offsets, substring_columns, substring_counts = substrings
    capacity = 2 * len(words)  # only the pages that are written take memory
    for word in words:
        capacity += word_offsets[word + 1] - word_offsets[word]
    new_offsets = np.zeros(len(offsets), np.int32)
    columns = np.empty(capacity, np.int32)
    counts = np.empty(capacity, np.float32)
    totals = np.zeros(column_count, np.float32)

    def add_columns(occurrences: ndarray, start: int) -> int:
        """Count `occurrences` in `totals`, list the distinct ones in `columns`; return the end."""
        end = start
        for column in occurrences:
            if column >= 0:
                columns[end] = column
                end += totals[column] == 0
                totals[column] += 1
        columns[start:end].sort()
        return end

    end = 0
    for text in range(len(offsets) - 1):
        start = end
        end = add_columns(words[offsets[text] : offsets[text + 1]], end)
        word_end = end
        end = add_columns(pairs[offsets[text] : offsets[text + 1]], end)
        substring_start = end
        for word in columns[start:word_end]:
            for entry in range(word_offsets[word], word_offsets[word + 1]):
                column = substring_columns[entry]
                columns[end] = column
                end += totals[column] == 0
                totals[column] += totals[word] * substring_counts[entry]
        for index in range((end - substring_start) // 2):
            left, right = substring_start + index, end - 1 - index
            columns[left], columns[right] = columns[right], columns[left]
        for entry in range(start, end):
            counts[entry] = totals[columns[entry]]
            totals[columns[entry]] = 0
        new_offsets[text + 1] = end
    return new_offsets, columns[:end], counts[:end]
