"""One file per metric: a function of `Counts` with the file's name, from 0 to 100 (the best)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import ndarray


class Counts(NamedTuple):
    """Row counts per class: labelled as it, predicted as it, and both (`right`).

    Each has shape (..., class). A metric reduces the last axis, so it can score many at once.
    """

    labelled: ndarray
    predicted: ndarray
    right: ndarray


Metric = Callable[[Counts], ndarray]


def average_over_classes(numerators: ndarray, denominators: ndarray) -> ndarray:
    """Return the mean ratio in percent, over the classes (last axis) with a nonzero denominator."""
    ratio_sum = (numerators / np.maximum(denominators, 1)).sum(axis=-1)
    percent: ndarray = 100 * ratio_sum / np.maximum(np.count_nonzero(denominators, axis=-1), 1)
    return percent
