"""Turns a model's scores into probabilities that fall where the evidence is weak."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pipeline.tasks import TaskType


def compute_margins(scores: ndarray) -> ndarray:
    """Return how far the top score is above the mean (text), from `scores` (text, class)."""
    margins: ndarray = scores.max(axis=1) - scores.mean(axis=1)
    return margins


@dataclass(frozen=True)
class Calibration:
    """The calibration that a saved model stores. The defaults give a plain softmax.

    Attributes:
        temperature: Divides the scores.
        power: The scores are also divided by their margin to this power. With many classes, one
            temperature would leave high scores overconfident.
        min_margin: A smaller margin counts as this one there, so weak scores are not inflated.
        min_evidence: A low quantile of margin times coverage on held-out rows. Few rows show
            how reliable a text below it is, so its probabilities are shrunk.
        priors: The classes' shares of the training rows; uniform if None.
        intercepts: Added last, per class, where each label has a probability of its own.
    """

    temperature: float = 1.0
    power: float = 0.0
    min_margin: float = 1e-6
    min_evidence: float = 1e-12
    priors: Sequence[float] | None = None
    intercepts: Sequence[float] | None = None

    def compute_probabilities(
        self, task_type: TaskType, scores: ndarray, coverage: ndarray | None = None
    ) -> ndarray:
        """Return probabilities (text, class).

        The top score keeps the highest probability, but a coverage of 0 gives the priors.

        Args:
            task_type: Maps logits to probabilities.
            scores: The model's scores (text, class).
            coverage: The share (text) of each text's features that training saw. Without it,
                nothing is shrunk.
        """
        margins = compute_margins(scores)
        divisors = self.temperature * np.maximum(margins, self.min_margin) ** self.power
        logits = scores / divisors[:, None]
        if self.intercepts is not None:
            logits += np.array(self.intercepts, logits.dtype)
        probabilities = task_type.compute_probabilities(logits)
        if coverage is not None:
            weights = np.sqrt(margins.clip(min=0) * coverage / self.min_evidence)
            rows = np.flatnonzero(weights < 1)
            if len(rows):
                probabilities[rows] = self._shrink(
                    probabilities[rows], weights[rows], coverage[rows]
                )
        return probabilities

    def _shrink(self, probabilities: ndarray, weights: ndarray, coverage: ndarray) -> ndarray:
        """Interpolate toward uniform probabilities or, as `coverage` falls, toward the priors."""
        uniform = np.full(probabilities.shape[1], 1 / probabilities.shape[1])
        priors = uniform if self.priors is None else np.array(self.priors)
        targets = np.outer(coverage, uniform) + np.outer(1 - coverage, priors)

        # A weight is raised as far as the top class needs to stay on top.
        top_classes = probabilities.argmax(axis=1, keepdims=True)
        target_gaps = (targets - np.take_along_axis(targets, top_classes, axis=1)).clip(min=0)
        probability_gaps = probabilities.max(axis=1, keepdims=True) - probabilities
        tie_weights = (target_gaps / (target_gaps + probability_gaps + 1e-12)).max(axis=1)
        min_weights = np.minimum(tie_weights + 0.01, 1)
        weights = np.where(coverage > 0, np.maximum(weights, min_weights), 0)[:, None]
        mixture: ndarray = weights * probabilities + (1 - weights) * targets
        return mixture
