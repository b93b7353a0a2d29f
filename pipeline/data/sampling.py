"""Draws the rows to verify, and weights them so that they represent all rows."""

import numpy as np
from numpy import ndarray
from numpy.random import Generator
from scipy.special import entr

UNIFORM_SHARE = 0.25  # of a later round's probability; it bounds each row's sampling weight


def draw_review_sample(
    candidates: ndarray, count: int, rng: Generator, label_probabilities: ndarray | None = None
) -> tuple[ndarray, ndarray]:
    """Draw `count` distinct rows, or all if there are fewer, in random order.

    Args:
        candidates: The indices of the rows to draw from.
        count: The size of the sample.
        rng: The source of the draw.
        label_probabilities: A label model's (row, class). Rows are favoured by their squared
            entropy; without it, the sample is uniform.

    Returns:
        The drawn rows, and the exact probability with which each was included.
    """
    candidates = rng.permutation(candidates)
    count = min(count, len(candidates))
    sizes = np.ones(len(candidates))
    if label_probabilities is not None:
        uncertainty = entr(label_probabilities[candidates].astype(float)).sum(axis=1) ** 2 + 1e-12
        sizes = UNIFORM_SHARE + (1 - UNIFORM_SHARE) * uncertainty / uncertainty.mean()
    probabilities = _compute_inclusion_probabilities(sizes, count)
    # Systematic sampling, whose inclusion probabilities are exactly those given.
    points = rng.random() + np.arange(count)
    indices = np.searchsorted(probabilities.cumsum()[:-1], points, side="right")
    indices = rng.permutation(np.unique(indices))
    return candidates[indices], probabilities[indices]


def _compute_inclusion_probabilities(sizes: ndarray, count: int) -> ndarray:
    """Return probabilities that sum to `count`, proportional to `sizes` but at most 1."""
    probabilities = np.ones(len(sizes))
    is_certain = np.zeros(len(sizes), bool)
    while not is_certain.all():
        remaining_sizes = sizes[~is_certain]
        probabilities[~is_certain] = (
            (count - is_certain.sum()) * remaining_sizes / remaining_sizes.sum()
        )
        if (probabilities <= 1).all():
            break
        is_certain = probabilities >= 1
        probabilities[is_certain] = 1
    return probabilities


def compute_sampling_weights(rounds: ndarray, probabilities: ndarray, row_count: int) -> ndarray:
    """Return the number of rows that each verified row represents. The sum is `row_count`.

    Each round estimates a total. The rows of earlier rounds and those with probability 1 count
    once, and its other rows represent the rest. These estimates are averaged by the rounds'
    effective sample sizes.

    Args:
        rounds: Each verified row's round, from 1; 0 for a row that no round accounts for.
        probabilities: Each one's inclusion probability in its round.
        row_count: The number of rows that could be drawn.

    Returns:
        The weights (verified row). They are all 0 if no row was drawn at random.
    """
    weights = np.zeros(len(rounds))
    total_size = 0.0
    for number in np.unique(rounds[rounds > 0]):
        is_drawn = (rounds == number) & (probabilities < 1)
        is_certain = (rounds > 0) & (rounds <= number) & ~is_drawn
        remaining_count = row_count - is_certain.sum()
        if remaining_count == 0:
            return np.where(is_certain, 1.0, 0.0)
        if is_drawn.any():
            inverses = 1 / probabilities[is_drawn]
            effective_size = compute_effective_sample_size(inverses)
            weights[is_certain] += effective_size
            weights[is_drawn] += effective_size * remaining_count * inverses / inverses.sum()
            total_size += effective_size
    return weights / (total_size or 1)


def compute_effective_sample_size(weights: ndarray) -> float:
    """Return the size of a uniform sample that is as precise as this weighted one (Kish)."""
    return float(weights.sum() ** 2 / (weights**2).sum())
