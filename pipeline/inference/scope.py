"""Marks texts that are unlike all training classes. It keeps no training text."""

import numpy as np
from numpy import ndarray

from pipeline.inference.calibration import compute_margins

FALSE_ALARM_RATE = 0.04  # of held-out rows, which are in scope


def compute_familiarity(
    similarities: ndarray | None, scores: ndarray, coverage: ndarray
) -> ndarray:
    """Return a value (text) that is low for a text that is unlike the training texts.

    It is the model's own `similarities` if it has any, and else its top score's margin times
    `coverage`.
    """
    if similarities is None or len(similarities) == 0:
        evidence: ndarray = compute_margins(scores) * coverage
        return evidence
    return similarities


def fit_scope_threshold(familiarity: ndarray) -> float:
    """Return the value below which a text is out of scope, from held-out rows' `familiarity`."""
    return float(np.quantile(familiarity, FALSE_ALARM_RATE, method="lower"))
