"""Fits a model's calibration on its scores for held-out rows, and measures the result."""

from dataclasses import replace

import numpy as np
from numpy import ndarray
from pandas import DataFrame
from scipy import special
from scipy.optimize import minimize, minimize_scalar

from pipeline.inference.calibration import Calibration, compute_margins
from pipeline.tasks import TaskType

POWERS = (0.0, 0.3, 0.6)
WEAK_QUANTILE = 0.1  # of the held-out rows; a text with less evidence gets lower confidence
BIN_COUNT = 10
SLOPE_PRECISION = 0.2  # keeps separable labels from sending the slope to infinity
MAX_SCORE_COUNT = 2_000_000  # that a fit evaluates


def fit_calibration(
    task_type: TaskType, scores: ndarray, coverage: ndarray, targets: ndarray, correctness: ndarray
) -> Calibration:
    """Fit on held-out `scores` (row, class), with each row's `coverage` and target.

    `correctness` is 1 where the top score is correct and 0 where not, or an unbiased estimate.
    """
    if not task_type.has_exclusive_classes:
        return _fit_label_calibration(scores, targets)
    margins = compute_margins(scores)
    readable_evidence = (margins * coverage)[coverage > 0]
    limits = Calibration(
        min_margin=max(float(np.quantile(margins, WEAK_QUANTILE)), 1e-6),
        min_evidence=float(np.quantile(np.append(readable_evidence, 0), WEAK_QUANTILE)) + 1e-12,
        priors=(task_type.count_classes(targets, scores.shape[1]) / len(targets)).tolist(),
    )
    fits = [
        _minimize_brier_score(task_type, replace(limits, power=p), scores, correctness)
        for p in POWERS
    ]
    return min(fits, key=lambda fit: fit[0])[1]


def fit_temperature(task_type: TaskType, scores: ndarray, targets: ndarray) -> Calibration:
    """Fit a temperature alone, on held-out `scores` (row, class)."""
    if not task_type.has_exclusive_classes:
        return _fit_label_calibration(scores, targets)
    is_correct = scores.argmax(axis=1) == targets
    return _minimize_brier_score(task_type, Calibration(), scores, is_correct)[1]


def _fit_label_calibration(scores: ndarray, targets: ndarray) -> Calibration:
    """Fit Platt scaling with one slope, and intercepts that are shrunk to a shared one."""
    targets = targets[:, : scores.shape[1]]
    deviation = max(float(scores.std()), 1e-9)
    center = float(scores.mean())
    inputs = (scores - center) / deviation

    def compute_loss_and_gradient(parameters: ndarray) -> tuple[float, ndarray]:
        slope, shared_intercept = parameters[:2]
        own_intercepts = parameters[2:]
        logits = slope * inputs + (shared_intercept + own_intercepts)
        errors = special.expit(logits) - targets
        loss = np.logaddexp(0, logits).sum() - logits[targets].sum()
        gradient = np.append([(errors * inputs).sum(), errors.sum()], errors.sum(axis=0))
        precisions = np.append(
            [SLOPE_PRECISION, 0], np.ones(len(own_intercepts))
        )  # of Gaussian priors
        return loss + precisions @ parameters**2 / 2, gradient + precisions * parameters

    initial = np.append([1, -1], np.zeros(scores.shape[1]))
    bounds = [(1e-3, None), *[(None, None)] * (len(initial) - 1)]
    fit = minimize(
        compute_loss_and_gradient, initial, jac=True, bounds=bounds, options={"maxiter": 60}
    )
    temperature = deviation / fit.x[0]
    intercepts = fit.x[1] + fit.x[2:] - center / temperature
    return Calibration(
        float(temperature), priors=targets.mean(axis=0).tolist(), intercepts=intercepts.tolist()
    )


def _minimize_brier_score(
    task_type: TaskType, initial: Calibration, scores: ndarray, correctness: ndarray
) -> tuple[float, Calibration]:
    """Return the lowest Brier score of the top probability, and `initial` with that temperature."""
    stride = scores.size // MAX_SCORE_COUNT + 1
    scores = scores[::stride]
    correctness = correctness[::stride]
    unit = max(float(scores.std(axis=1).mean()), 1e-9) ** (1 - initial.power)

    def create_calibration(log_factor: float) -> Calibration:
        return replace(initial, temperature=unit * float(np.exp(log_factor)))

    def compute_brier_score(log_factor: float) -> float:
        probabilities = create_calibration(log_factor).compute_probabilities(task_type, scores)
        return float(np.mean((probabilities.max(axis=1).astype(float) - correctness) ** 2))

    # The score is flat at both ends, so a grid search comes first. Few rows cannot justify
    # certainty: the lower bound keeps a perfect score from sending the temperature to 0.
    center = min(np.arange(-2.5, 5), key=compute_brier_score)
    bounds = max(center - 1, -3), center + 1
    best = minimize_scalar(compute_brier_score, bounds=bounds, options={"xatol": 0.01})
    return float(best.fun), create_calibration(best.x)


def compute_reliability_bins(confidence: ndarray, correctness: ndarray) -> DataFrame:
    """Return, per tenth of confidence, its `rows`, and `confidence` and `accuracy` in percent."""
    table = DataFrame({"confidence": 100.0 * confidence, "accuracy": 100.0 * correctness})
    bins = table.groupby(np.minimum(confidence * BIN_COUNT, BIN_COUNT - 1).astype(int))
    return bins.mean().clip(0, 100).assign(rows=bins.size())


def compute_calibration_error(bins: DataFrame) -> float:
    """Return the expected calibration error, in points, from `compute_reliability_bins`."""
    return float(np.average((bins.confidence - bins.accuracy).abs(), weights=bins.rows))
