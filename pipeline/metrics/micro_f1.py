from numpy import ndarray

from pipeline.metrics import Counts


def micro_f1(counts: Counts) -> ndarray:
    """Return the F1 of all classes' counts together."""
    totals = (counts.labelled + counts.predicted).sum(axis=-1)
    percent: ndarray = 200 * counts.right.sum(axis=-1) / totals.clip(min=1)
    return percent
