"""What verified labels show: the true score, the share of wrong labels, and their own gain."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from pipeline.analysis.statistics import Estimate, estimate_sample_mean
from pipeline.analysis.verified_scores import collect_verified_rows, compute_true_pseudo_values
from pipeline.comparison.analysis import ComparisonAnalysis
from pipeline.data.dataset import TEST, Dataset
from pipeline.metrics.accuracy import accuracy

MIN_REMAINING_ERROR_TO_CONTINUE = 10  # percent; docs/method.md relates it to the next round's gain


@dataclass(frozen=True)
class VerificationSummary:
    """Estimates in percent or points. Those against true labels are None without a random sample.

    Attributes:
        verified_count: The number of verified labels.
        corrected_count: How many of them differ from the given label.
        gain: The kept objective's score, less its score without verified labels.
        true_score: The kept model's score against true labels, by cross-validation.
        wrong_share: The share of given labels that are wrong.
        remaining_share: The share that are still wrong after the label model's corrections.
    """

    verified_count: int
    corrected_count: int
    gain: Estimate | None = None
    true_score: Estimate | None = None
    wrong_share: Estimate | None = None
    remaining_share: Estimate | None = None

    @property
    def is_another_round_useful(self) -> bool:
        """Whether enough labels may still be wrong for more verification to gain a point."""
        return (
            self.remaining_share is None
            or self.remaining_share.mean >= MIN_REMAINING_ERROR_TO_CONTINUE
        )


def estimate_against_true_labels(
    summary: VerificationSummary, analysis: ComparisonAnalysis, dataset: Dataset
) -> VerificationSummary:
    """Return `summary` with the estimates from `analysis`, a cross-validation of `dataset`."""
    runs = analysis.selected_entry.records
    indices, predicted_targets, _ = collect_verified_rows(runs)
    sample_size = analysis.selected_entry.verified_sample_size

    def estimate_error_rate(targets: ndarray) -> Estimate:
        accuracies = compute_true_pseudo_values(dataset.task_type, accuracy, runs, targets)
        estimate = estimate_sample_mean(100 - accuracies).limit_to_sample_size(sample_size)
        return replace(estimate, mean=float(np.clip(estimate.mean, 0, 100)))

    rows = np.concatenate([dataset.get_rows(run.run, TEST) for run in runs])
    corrected_targets = np.concatenate([run.labels for run in runs])
    corrected_targets[indices] = predicted_targets
    remaining_share = estimate_error_rate(corrected_targets)
    return replace(
        summary,
        true_score=analysis.score,
        wrong_share=estimate_error_rate(dataset.targets[rows]),
        remaining_share=remaining_share.multiply_by_constant(1 - len(indices) / len(rows)),
    )
