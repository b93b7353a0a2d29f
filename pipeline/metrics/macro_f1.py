from numpy import ndarray

from pipeline.metrics import Counts, average_over_classes


def macro_f1(counts: Counts) -> ndarray:
    """Return the mean F1 of the classes that are labelled or predicted."""
    return average_over_classes(2 * counts.right, counts.labelled + counts.predicted)
