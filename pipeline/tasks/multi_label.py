"""Classification with any number of labels per text. A target is a boolean per class.

Each label is a decision of its own: it is predicted where its score plus its offset is above 0.
"""

from collections.abc import Sequence
from typing import Any, override

import numpy as np
from numpy import ndarray
from numpy.random import Generator
lazy from scipy import sparse, special

from pipeline.metrics import Counts, Metric
from pipeline.tasks import (
    NoiseKind,
    RowOutcomes,
    ScoredRows,
    TaskType,
    TextLabel,
    is_imbalanced,
    list_label_names,
)

# The candidate thresholds predict these multiples of the true number of labels.
PREDICTION_RATIOS = np.geomspace(8, 0.05, 64)
# How far the shared threshold is lowered for a rare label, in deviations of the scores.
PRIOR_STRENGTHS = (0.0, 0.25, 0.5, 0.75)
SHRINKAGE_COUNT = 20  # a label with this many positive rows gets half of its own threshold


class MultiLabelTask(TaskType):
    name = "multi_label"
    title = "multi-label classification"
    has_exclusive_classes = False
    noise_kinds = ("uniform", "missing")
    blended_losses = (
        "ce",
        "weighted_ce",
        "focal",
        "asymmetric",
        "score_hinge",
        "smooth_hinge",
        "correntropy",
        "gce",
    )
    other_objectives = ("ensemble",)
    audit_losses = ("ce",)

    @property
    @override
    def undefined_metrics(self) -> Sequence[str]:
        return "accuracy", "balanced_accuracy", "span_f1"

    @override
    def select_metric(self, class_counts: Sequence[int]) -> str:
        return "macro_f1" if is_imbalanced(class_counts) else "micro_f1"

    @override
    def encode_targets(self, labels: Sequence[TextLabel]) -> ndarray:
        class_indices = {name: index for index, name in enumerate(self.class_names)}
        targets = np.zeros((len(labels), len(class_indices)), bool)
        for row, label in enumerate(labels):
            for name in list_label_names(label):
                targets[row, class_indices[name]] = True
        return targets

    @override
    def decode_labels[Label](self, targets: ndarray, classes: Sequence[Label]) -> list[Any]:
        labels: list[list[Label]] = [[] for _ in targets]
        for row, index in np.argwhere(targets).tolist():
            labels[row].append(classes[index])
        return labels

    @override
    def build_indicators(self, targets: ndarray, class_count: int) -> sparse.csr_array:
        return sparse.csr_array(targets[:, :class_count], dtype=np.int64)

    @override
    def compute_balancing_weights(self, targets: ndarray, classes: ndarray) -> ndarray:
        is_positive = targets[:, classes]
        positive_shares = is_positive.mean(axis=0)
        return 0.5 / np.where(is_positive, positive_shares, 1 - positive_shares)

    @override
    def get_strata(self, targets: ndarray) -> ndarray:
        """Return each row's rarest label, or the number of classes if it has none."""
        order = np.argsort(targets.sum(axis=0), kind="stable")
        return np.where(targets.any(axis=1), order[targets[:, order].argmax(axis=1)], len(order))

    @override
    def add_label_noise(
        self,
        targets: ndarray,
        order: ndarray,
        rate: float,
        kind: NoiseKind,
        class_count: int,
        rng: Generator,
        confused_classes: ndarray | None = None,
    ) -> ndarray:
        """Remove `rate` of the positive labels. With "uniform", each is replaced by another."""
        rows, classes = rng.permutation(np.argwhere(targets)).T
        replacements = (classes + rng.integers(1, class_count, len(rows))) % class_count
        wrong_count = round(rate * len(rows))
        noisy_targets = targets.copy()
        noisy_targets[rows[:wrong_count], classes[:wrong_count]] = False
        if kind == "uniform":
            noisy_targets[rows[:wrong_count], replacements[:wrong_count]] = True
        return noisy_targets

    @override
    def compute_initial_scores(self, class_counts: ndarray, row_count: int) -> ndarray:
        """Return the log odds. From 0, the first steps would push every word's weight down."""
        log_odds: ndarray = np.log((class_counts + 0.5) / (row_count - class_counts + 0.5))
        return log_odds

    @override
    def compute_probabilities(self, logits: ndarray) -> ndarray:
        probabilities: ndarray = special.expit(logits)
        return probabilities

    @override
    def fit_offsets(self, rows: ScoredRows, metric: Metric, class_counts: ndarray) -> ndarray:
        """Return the negated thresholds.

        A shared threshold, lowered for rare labels, maximizes `metric`. Each label's own best for
        F1 is then shrunk toward it, since few positive rows would fit noise.
        """
        targets = rows.targets[:, : len(class_counts)]
        rarity = -np.log(class_counts + 1.0)
        rarity -= np.average(rarity, weights=class_counts + 1)
        unit = rows.scores.std() / max(rarity.std(), 1)
        candidates = []
        for strength in PRIOR_STRENGTHS:
            prior_offsets = (strength * unit * rarity).astype(np.float32)
            thresholds, counts = _count_by_threshold(rows.scores + prior_offsets, targets)
            metric_values = _smooth_over_thresholds(metric(counts))
            candidates.append(
                (metric_values.max(), prior_offsets, thresholds, counts, metric_values)
            )
        _, prior_offsets, thresholds, counts, metric_values = max(candidates, key=lambda c: c[0])

        shared_threshold = thresholds[_find_middle_maximum(metric_values)]
        label_f1 = _smooth_over_thresholds(
            counts.right / np.maximum(counts.labelled + counts.predicted, 1)
        )
        own_thresholds = thresholds[_find_middle_maximum(label_f1)]
        positive_counts = counts.labelled[0]
        own_shares = positive_counts / (positive_counts + SHRINKAGE_COUNT)
        offsets: ndarray = prior_offsets - shared_threshold
        offsets -= own_shares * (own_thresholds - shared_threshold)
        return offsets

    @override
    def decode_predictions(self, scores: ndarray, is_text_start: ndarray | None = None) -> ndarray:
        return scores > 0

    @override
    def count_outcomes(self, targets: ndarray, predictions: ndarray) -> Counts:
        return Counts(*(matrix.sum(axis=0) for matrix in _list_outcomes(targets, predictions)))

    @override
    def count_row_outcomes(self, targets: ndarray, predictions: ndarray) -> RowOutcomes:
        matrices = [
            sparse.csr_array(m, dtype=np.int64) for m in _list_outcomes(targets, predictions)
        ]
        return RowOutcomes(matrices, np.arange(len(targets)))


def _list_outcomes(targets: ndarray, predictions: ndarray) -> list[ndarray]:
    """Return a mask (row, class) per field of `Counts`. A model may lack the last classes."""
    predictions = np.pad(predictions, [(0, 0), (0, targets.shape[1] - predictions.shape[1])])
    return [targets, predictions, targets & predictions]


def _count_by_threshold(scores: ndarray, targets: ndarray) -> tuple[ndarray, Counts]:
    """Return ascending candidate thresholds, and the counts (threshold, class) that each gives."""
    flat_scores = scores.ravel()
    predicted_counts = (PREDICTION_RATIOS * targets.sum()).astype(int).clip(1, scores.size - 1)
    top_indices = np.argpartition(-flat_scores, predicted_counts[0])[: predicted_counts[0] + 1]
    top_scores = flat_scores[top_indices]
    descending = -np.sort(-top_scores)
    thresholds = (descending[predicted_counts - 1] + descending[predicted_counts]) / 2
    # Well separated classes leave a gap without scores, in which the threshold should be central.
    thresholds = np.union1d(thresholds, np.linspace(thresholds[0], thresholds[-1], len(thresholds)))

    shape = len(thresholds) + 1, scores.shape[1]
    bins = np.searchsorted(thresholds, top_scores) * shape[1] + top_indices % shape[1]

    def count_above(selected_bins: ndarray) -> ndarray:
        histogram = np.bincount(selected_bins, minlength=shape[0] * shape[1]).reshape(shape)
        return histogram[:0:-1].cumsum(axis=0)[::-1]

    predicted = count_above(bins)
    labelled = np.broadcast_to(targets.sum(axis=0), predicted.shape)
    return thresholds, Counts(labelled, predicted, count_above(bins[targets.ravel()[top_indices]]))


def _smooth_over_thresholds(values: ndarray) -> ndarray:
    """Average `values` (threshold, ...) with those of the neighbouring thresholds."""
    padded = np.concatenate([values[:1], values, values[-1:]])
    smoothed: ndarray = (padded[:-2] + 2 * values + padded[2:]) / 4
    return smoothed


def _find_middle_maximum(values: ndarray) -> ndarray:
    """Return the index of the maximum along the first axis; of several, the middle one."""
    ranks = (values >= values.max(axis=0) - 1e-9).cumsum(axis=0)
    indices: ndarray = (2 * ranks >= ranks[-1]).argmax(axis=0)
    return indices
