"""The product of a batch's word counts with a weight table, and its gradient.

`words`, `slots`, `starts`, `ends` and `counts` are the results of `packing.pack_batch`.
"""

import numpy as np
from numpy import ndarray

from pipeline.kernels.compilation import kernel
from pipeline.kernels.simd import NARROW_LANE_COUNT, fma, load, splat, store


@kernel
def compute_logits(
    table: ndarray, words: ndarray, slots: ndarray, starts: ndarray, ends: ndarray, counts: ndarray
) -> ndarray:
    """Return the logits (text, class): the count-weighted sums of `table` (word, class) rows."""
    class_count = table.shape[1]
    logits = np.empty((len(starts), class_count), np.float32)
    for text in range(len(starts)):
        for first_class in range(0, class_count, NARROW_LANE_COUNT):
            total = splat(0, NARROW_LANE_COUNT)
            for token in range(starts[text], ends[text]):
                weights = load(
                    table,
                    (words[slots[token]], first_class),
                    class_count - first_class,
                    NARROW_LANE_COUNT,
                )
                total = fma(weights, counts[token], total)
            store(logits, (text, first_class), class_count - first_class, total)
    return logits


@kernel
def compute_table_gradient(
    logit_gradient: ndarray,
    words: ndarray,
    slots: ndarray,
    starts: ndarray,
    ends: ndarray,
    counts: ndarray,
) -> ndarray:
    """Return the gradient of the table rows `words`, from `logit_gradient` (text, class)."""
    class_count = logit_gradient.shape[1]
    table_gradient = np.zeros((len(words), class_count), np.float32)
    for text in range(len(starts)):
        for first_class in range(0, class_count, NARROW_LANE_COUNT):
            gradient = load(
                logit_gradient, (text, first_class), class_count - first_class, NARROW_LANE_COUNT
            )
            for token in range(starts[text], ends[text]):
                accumulated = load(
                    table_gradient,
                    (slots[token], first_class),
                    class_count - first_class,
                    NARROW_LANE_COUNT,
                )
                store(
                    table_gradient,
                    (slots[token], first_class),
                    class_count - first_class,
                    fma(gradient, counts[token], accumulated),
                )
    return table_gradient
