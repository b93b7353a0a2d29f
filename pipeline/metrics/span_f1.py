from numpy import ndarray

from pipeline.metrics import Counts
from pipeline.metrics.micro_f1 import micro_f1


def span_f1(counts: Counts) -> ndarray:
    """Return the micro-F1 of entities, which token labelling counts in place of tokens."""
    return micro_f1(counts)
