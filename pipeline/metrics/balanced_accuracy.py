from numpy import ndarray

from pipeline.metrics import Counts, average_over_classes


def balanced_accuracy(counts: Counts) -> ndarray:
    """Return the mean recall of the classes that are labelled."""
    return average_over_classes(counts.right, counts.labelled)
