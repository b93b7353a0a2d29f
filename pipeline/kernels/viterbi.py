"""The Viterbi algorithm, where a transition is either free or forbidden by IOB2."""

import numpy as np
from numpy import ndarray

from pipeline.kernels.compilation import kernel


@kernel
def decode_valid_sequence(
    scores: ndarray, is_start: ndarray, continued_classes: ndarray
) -> ndarray:
    """Return the class indices (token) of the valid sequence with the highest total score.

    Args:
        scores: (token, class), of consecutive texts.
        is_start: True (token) at the first token of each text.
        continued_classes: For an I- class, the B- class of its type, and else -1. An I- class may
            follow only that class or itself, within one text.
    """
    token_count, class_count = scores.shape
    predecessors = np.empty((token_count, class_count), np.int16)
    totals = np.zeros(class_count)
    previous_totals = np.zeros(class_count)
    for token in range(token_count):
        totals, previous_totals = previous_totals, totals
        best_class = previous_totals.argmax()
        for class_index in range(class_count):
            predecessor = continued_classes[class_index]
            if predecessor < 0:
                predecessor = best_class
            elif is_start[token]:
                totals[class_index] = -np.inf
                continue
            elif previous_totals[class_index] > previous_totals[predecessor]:
                predecessor = class_index
            predecessors[token, class_index] = predecessor
            gap = previous_totals[predecessor] - previous_totals[best_class]
            totals[class_index] = gap + _make_finite(scores[token, class_index])

    classes = np.empty(token_count, np.int64)
    class_index = int(totals.argmax())
    for token in range(token_count - 1, -1, -1):
        classes[token] = class_index
        class_index = predecessors[token, class_index]
    return classes


@kernel
def _make_finite(score: float) -> float:
    """Bound `score`, so that a diverged run or an untrained class still gives a valid sequence."""
    return min(score, 1e30) if score > -1e30 else -1e30
