from numpy import ndarray

from pipeline.metrics import Counts


def accuracy(counts: Counts) -> ndarray:
    """Return the percentage of rows that are predicted correctly."""
    percent: ndarray = 100 * counts.right.sum(axis=-1) / counts.labelled.sum(axis=-1).clip(min=1)
    return percent
