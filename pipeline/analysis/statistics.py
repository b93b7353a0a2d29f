"""Estimates with standard errors, as pure functions of arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike
from scipy import special

from pipeline.metrics import Counts, Metric
from pipeline.tasks import TaskType

ALPHA = 0.05
POWER = 0.8
# The simulations in tests/test_statistics.py calibrate both for a false positive rate near 5%.
FOLD_OVERLAP_VARIANCE_INFLATION = 0.2
SMALL_RUN_COUNT_CORRECTION = 1.5
# Lower bound on standard error * row count, in points. By the rule of three, a rate that is
# observed as 0 in n rows may still be 3/n.
MIN_ERROR_TIMES_ROW_COUNT = 150
MAX_JACKKNIFE_CHUNK_ELEMENTS = 1_000_000


@dataclass(frozen=True)
class Estimate:
    """A point estimate with a Student's t sampling distribution."""

    mean: float
    standard_error: float  # NaN if there is only one run
    degrees_of_freedom: float

    def compute_margin(self, alpha: float = ALPHA) -> float:
        """Return the half-width of the `1 - alpha` confidence interval."""
        return self.standard_error * self._compute_t_quantile(1 - alpha / 2)

    def compute_interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        """Return the bounds of the `1 - alpha` confidence interval."""
        margin = self.compute_margin(alpha)
        return self.mean - margin, self.mean + margin

    @property
    def p_value(self) -> float:
        """The two-sided p-value against a true value of 0; 1 if the standard error is NaN."""
        if np.isnan(self.standard_error) or abs(self.mean) < 1e-9:
            return 1.0
        t_statistic = abs(self.mean) / self.standard_error if self.standard_error else np.inf
        return 2 * float(special.stdtr(self.degrees_of_freedom, -t_statistic))

    def compute_min_detectable_effect(self, alpha: float = ALPHA) -> float:
        """Return the minimum effect that one test at level `alpha` detects with power `POWER`."""
        return self.compute_margin(alpha) + self.standard_error * self._compute_t_quantile(POWER)

    def subtract_constant(self, constant: float) -> Estimate:
        """Return the estimate minus `constant`, which is treated as exact."""
        return Estimate(self.mean - constant, self.standard_error, self.degrees_of_freedom)

    def multiply_by_constant(self, factor: float) -> Estimate:
        """Return the estimate times a positive `factor`, which is treated as exact."""
        return Estimate(self.mean * factor, self.standard_error * factor, self.degrees_of_freedom)

    def limit_to_sample_size(self, sample_size: float) -> Estimate:
        """Return it no more precise than `sample_size` rows allow, which may lack a rare event."""
        standard_error = max(self.standard_error, MIN_ERROR_TIMES_ROW_COUNT / sample_size)
        return Estimate(
            self.mean, standard_error, min(self.degrees_of_freedom, max(sample_size - 1, 1))
        )

    def _compute_t_quantile(self, probability: float) -> float:
        return float(special.stdtrit(self.degrees_of_freedom, probability))


def estimate_sample_mean(values: ArrayLike) -> Estimate:
    """Estimate the mean of independent `values` of shape (n,)."""
    values = np.asarray(values, float)
    value_count = len(values)
    standard_error = values.std(ddof=1) / np.sqrt(value_count) if value_count > 1 else np.nan
    return Estimate(float(values.mean()), float(standard_error), max(value_count - 1, 1))


def estimate_mean_over_runs(
    values: ndarray, run_ids: ndarray, outcomes_per_row: float = 1
) -> Estimate:
    """Estimate a mean whose variance covers both test row sampling and training randomness.

    The variance between runs is added only as far as it exceeds what row-level noise explains,
    because the sampling variance already includes that noise.

    Args:
        values: Pseudo-values in percent, shape (round, row). A round is one seed on a fixed test
            set, or one pass through the cross-validation folds.
        run_ids: The run that produced each value, shape (round, row).
        outcomes_per_row: How many tokens a row sums, each of which may be an unobserved error.
    """
    round_count, row_count = values.shape
    by_row = estimate_sample_mean(values.mean(axis=0))
    run_sizes = np.bincount(run_ids.ravel())
    run_sums = np.bincount(run_ids.ravel(), values.ravel())
    has_rows = run_sizes > 0
    by_run = estimate_sample_mean(run_sums[has_rows] / run_sizes[has_rows])
    if np.isnan(by_run.standard_error + by_row.standard_error):
        return Estimate(by_row.mean, np.nan, 1)

    sampling_variance = (
        max(by_row.standard_error, MIN_ERROR_TIMES_ROW_COUNT / (row_count * outcomes_per_row)) ** 2
    )
    has_fixed_test_set = (run_ids == run_ids[:, :1]).all()
    if has_fixed_test_set:
        residuals = values - values.mean(axis=0)
        noise_variance = residuals.var(axis=1, ddof=1).sum() / (round_count - 1)
    else:
        # A row tests one fold's model and trains the others. More rounds do not remove this
        # dependence.
        noise_variance = values.var()
        sampling_variance *= 1 + FOLD_OVERLAP_VARIANCE_INFLATION * (1 - 1 / round_count)
    training_variance = max(by_run.standard_error**2 - noise_variance / values.size, 0)
    variance = sampling_variance + training_variance

    # The Welch-Satterthwaite approximation over the two variance components.
    denominator = sampling_variance**2 / (row_count - 1)
    if variance > sampling_variance:
        denominator += (
            SMALL_RUN_COUNT_CORRECTION * by_run.standard_error**4 / by_run.degrees_of_freedom
        )
    degrees_of_freedom = 1.0
    if denominator > 0:
        lower_bound = min(by_run.degrees_of_freedom, row_count - 1)
        degrees_of_freedom = max(variance**2 / denominator, lower_bound)
    return Estimate(by_row.mean, float(variance**0.5), float(degrees_of_freedom))


def sum_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Sum independent estimates, with Welch-Satterthwaite degrees of freedom."""
    mean = sum(estimate.mean for estimate in estimates)
    variance = sum(estimate.standard_error**2 for estimate in estimates)
    denominator = sum(
        estimate.standard_error**4 / estimate.degrees_of_freedom for estimate in estimates
    )
    degrees_of_freedom = variance**2 / denominator if denominator > 0 else 1.0
    return Estimate(mean, variance**0.5, degrees_of_freedom)


def apply_holm_correction(p_values: Sequence[float]) -> ndarray:
    """Return the Holm-adjusted p-values, shape (n,), in the order of `p_values`."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted


def compute_jackknife_pseudo_values(
    task_type: TaskType, metric: Metric, targets: ndarray, predictions: ndarray
) -> ndarray:
    """Return per-row values whose mean is the score and whose variance gives its sampling error.

    They are in percent, shape (row,). For accuracy, a row's value is 100 if its prediction is
    correct and 0 otherwise.
    """
    counts = task_type.count_outcomes(targets, predictions)
    # Rows with the same outcome have the same leave-one-out score.
    matrices, outcome_indices = task_type.count_row_outcomes(targets, predictions)
    outcome_count, class_count = matrices[0].shape
    chunk_size = max(1, MAX_JACKKNIFE_CHUNK_ELEMENTS // class_count)
    chunk_scores = []
    for start in range(0, outcome_count, chunk_size):
        removed = (matrix[start : start + chunk_size].toarray() for matrix in matrices)
        chunk_scores.append(metric(Counts(*map(np.subtract, counts, removed, strict=True))))
    leave_one_out_scores = np.concatenate(chunk_scores)[outcome_indices]
    deviations = leave_one_out_scores.mean() - leave_one_out_scores
    pseudo_values: ndarray = metric(counts) + (len(targets) - 1) * deviations
    return pseudo_values.round(7)
