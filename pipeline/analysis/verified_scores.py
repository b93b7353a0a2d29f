"""Estimates a score against true labels, from a weighted sample of verified rows."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from pipeline.analysis.statistics import compute_jackknife_pseudo_values
from pipeline.data.sampling import compute_effective_sample_size
from pipeline.metrics import Counts, Metric
from pipeline.tasks import TaskType
from pipeline.training.run_result import RunResult

MAX_INFLUENCE = 500  # of one row, in points; a macro average is not smooth at a tiny class
PRIOR_ROW_COUNT = 5  # of agreement between predicted and true labels, in their regression slope


def compute_true_pseudo_values(
    task_type: TaskType, metric: Metric, runs: Sequence[RunResult], predictions: ndarray
) -> ndarray:
    """Return per-row values whose mean estimates the true score, and whose variance its error.

    This is a regression estimator, or prediction-powered inference: the score against the label
    model's labels on all rows, corrected by its weighted errors on the verified rows.

    Args:
        task_type: Counts the outcomes.
        metric: The metric to estimate.
        runs: The folds of one round, of which at least one has `verified` test rows.
        predictions: For all their test rows, concatenated.

    Returns:
        The pseudo-values in percent (test row).
    """
    targets = np.concatenate([run.labels for run in runs]).astype(np.int64)
    indices, predicted_targets, weights = collect_verified_rows(runs)
    weights = weights / weights.sum()
    proxies = targets.copy()
    proxies[indices] = predicted_targets
    proxy_values = compute_jackknife_pseudo_values(task_type, metric, proxies, predictions)
    proxy_score = proxy_values.mean()
    deviations = (proxy_values - proxy_score).clip(-MAX_INFLUENCE, MAX_INFLUENCE)
    deviations -= deviations.mean()
    changes = _compute_relabelling_effects(
        task_type, metric, proxies, targets, predictions, indices
    )
    true_deviations = (deviations[indices] + changes).clip(-MAX_INFLUENCE, MAX_INFLUENCE)

    sample = deviations[indices] - weights @ deviations[indices]
    prior = (deviations.var() + 1e-9) * PRIOR_ROW_COUNT / compute_effective_sample_size(weights)
    slope = np.clip(
        (weights @ (sample * true_deviations) + prior) / (weights @ sample**2 + prior), 0, 1
    )
    residuals = true_deviations - slope * deviations[indices]
    correction = weights @ residuals
    values: ndarray = proxy_score + correction + slope * deviations
    values[indices] += len(values) * weights * (residuals - correction)
    return values


def collect_verified_rows(runs: Sequence[RunResult]) -> tuple[ndarray, ndarray, ndarray]:
    """Return the verified rows' indices among all test rows, predicted labels and weights."""
    offsets = np.cumsum([0, *(len(run.labels) for run in runs[:-1])])
    rows = [
        (offset + row.position, row.predicted_target, row.weight)
        for offset, run in zip(offsets, runs, strict=True)
        for row in run.verified
    ]
    indices, predicted_targets, weights = map(np.array, zip(*rows, strict=True))
    return indices, predicted_targets, weights


def compute_verified_sample_size(runs: Sequence[RunResult]) -> float:
    """Return the effective number of verified test rows; infinity if no score depends on any."""
    weights = np.array([row.weight for run in runs for row in run.verified])
    return compute_effective_sample_size(weights) if weights.any() else np.inf


def _compute_relabelling_effects(
    task_type: TaskType,
    metric: Metric,
    proxies: ndarray,
    targets: ndarray,
    predictions: ndarray,
    indices: ndarray,
) -> ndarray:
    """Return the row count times the change of the score as each of `indices` gets its target."""
    # Both labellings are counted in one call, so that they have the same classes.
    matrices, outcomes = task_type.count_row_outcomes(
        np.concatenate([proxies, targets[indices]]),
        np.concatenate([predictions, predictions[indices]]),
    )
    old_outcomes, new_outcomes = np.split(outcomes, [len(proxies)])
    frequencies = np.bincount(old_outcomes, minlength=matrices[0].shape[0])
    counts = [frequencies @ matrix for matrix in matrices]
    changes = [
        (matrix[new_outcomes] - matrix[old_outcomes[indices]]).toarray() for matrix in matrices
    ]
    changed_scores = metric(Counts(*map(np.add, counts, changes, strict=True)))
    effects: ndarray = len(proxies) * (changed_scores - metric(Counts(*counts)))
    return effects
