"""The confidence above which predictions reach a given precision."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy import ndarray

from pipeline.common.errors import UserError

MAX_POINT_COUNT = 200
SAFETY_Z_SCORE = 1.645  # for a one-sided 95% bound on the held-out precision


@dataclass(frozen=True)
class PrecisionCurve:
    """Held-out precision against coverage, a point per threshold, from the highest.

    Attributes:
        thresholds: The lowest top probability that is labelled.
        coverages: The share of rows that are labelled.
        precisions: The share of their labels that are correct.
        lower_bounds: That less a margin for its sampling error.
    """

    thresholds: list[float]
    coverages: list[float]
    precisions: list[float]
    lower_bounds: list[float]

    @classmethod
    def fit(
        cls,
        confidence: ndarray,
        correctness: ndarray,
        is_in_scope: ndarray,
        error_weight: float = 1,
    ) -> Self:
        """Fit on held-out rows. `correctness` is 0 or 1 per row, or an unbiased estimate of it.

        `error_weight` is the number of rows that one observed error stands for.
        """
        rows = np.flatnonzero(is_in_scope)
        rows = rows[np.argsort(-confidence[rows], kind="stable")]
        ranks = np.linspace(0, len(rows) - 1, min(len(rows), MAX_POINT_COUNT)).astype(int)
        thresholds = np.unique(confidence[rows[ranks]])[::-1]
        counts = np.searchsorted(-confidence[rows], -thresholds, side="right")
        precisions = correctness[rows].cumsum()[counts - 1] / counts
        # One error's worth of variance is added, so that a few correct rows prove nothing.
        sums_of_squares = (correctness[rows] ** 2).cumsum()[counts - 1] - counts * precisions**2
        lower_bounds = (
            precisions - SAFETY_Z_SCORE * np.sqrt(sums_of_squares + error_weight**2) / counts
        )
        shares = (
            values.clip(0, 1).round(5).tolist()
            for values in (counts / len(confidence), precisions, lower_bounds)
        )
        return cls(thresholds.tolist(), *shares)

    def find_point(self, min_precision: float) -> int:
        """Return the index of the point with the largest coverage that ensures `min_precision`."""
        if not 0 < min_precision < 1:
            raise UserError(
                f"min_precision must be between 0 and 1, such as 0.95, got {min_precision}"
            )
        indices = np.flatnonzero(np.array(self.lower_bounds) >= min_precision)
        if len(indices) == 0:
            best = np.floor(1000 * max(self.lower_bounds, default=0)) / 1000
            raise UserError(
                f"min_precision={min_precision}: on held-out rows, no threshold ensures more "
                f"than {best:g}"
            )
        return int(indices[-1])
