"""Classification with exactly one label per text. A target is a class index."""

from collections.abc import Sequence
from typing import Any, ClassVar, override

import numpy as np
from numpy import ndarray
from numpy.random import Generator
lazy from scipy import sparse

from pipeline.metrics import Counts
from pipeline.tasks import (
    NoiseKind,
    RowOutcomes,
    TaskType,
    TextLabel,
    is_imbalanced,
    list_label_names,
)


class SingleLabelTask(TaskType):
    name = "single_label"
    noise_kinds: ClassVar[Sequence[NoiseKind]] = ("uniform", "class_conditional", "ambiguous")
    supported_options: ClassVar[Sequence[str]] = (
        "review",
        "--verified",
        "verification",
        "a transition matrix",
        "--min-precision",
    )
    # One is bounded. The other does not favour the large classes, into which errors drift.
    audit_losses: ClassVar[Sequence[str]] = ("gce", "logit_adjusted")

    @property
    @override
    def undefined_metrics(self) -> Sequence[str]:
        return "micro_f1", "span_f1"

    @override
    def select_metric(self, class_counts: Sequence[int]) -> str:
        return "macro_f1" if is_imbalanced(class_counts) else "accuracy"

    @override
    def encode_targets(self, labels: Sequence[TextLabel]) -> ndarray:
        class_indices = {name: index for index, name in enumerate(self.class_names)}
        names = (name for label in labels for name in list_label_names(label))
        return np.fromiter(map(class_indices.__getitem__, names), np.int64)

    @override
    def decode_labels[Label](self, targets: ndarray, classes: Sequence[Label]) -> list[Any]:
        return [classes[index] for index in targets.tolist()]

    @override
    def build_indicators(self, targets: ndarray, class_count: int) -> sparse.csr_array:
        return encode_one_hot(np.where(targets < class_count, targets, -1), class_count)

    @override
    def compute_balancing_weights(self, targets: ndarray, classes: ndarray) -> ndarray:
        class_counts = np.bincount(targets)
        mean_class_size = len(targets) / np.count_nonzero(class_counts)
        weights: ndarray = mean_class_size / class_counts[targets, None]
        return weights

    @override
    def get_strata(self, targets: ndarray) -> ndarray:
        return targets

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
        rows = order[: round(rate * len(targets))]
        noisy_targets = targets.copy()
        if confused_classes is None:
            shifts = rng.integers(1, class_count if kind == "uniform" else 2, len(targets))
            noisy_targets[rows] = (targets[rows] + shifts[: len(rows)]) % class_count
        else:
            noisy_targets[rows] = confused_classes[rows]
        return noisy_targets

    @override
    def compute_probabilities(self, logits: ndarray) -> ndarray:
        probabilities: ndarray = logits - logits.max(axis=1, keepdims=True)
        np.exp(probabilities, out=probabilities)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    @override
    def decode_predictions(self, scores: ndarray, is_text_start: ndarray | None = None) -> ndarray:
        predictions: ndarray = scores.argmax(axis=1)
        return predictions

    @override
    def count_outcomes(self, targets: ndarray, predictions: ndarray) -> Counts:
        outcomes = self._list_outcomes(targets, predictions)
        class_count = _infer_class_count(outcomes)
        return Counts(*(np.bincount(column + 1, None, class_count + 1)[1:] for column in outcomes))

    @override
    def count_row_outcomes(self, targets: ndarray, predictions: ndarray) -> RowOutcomes:
        outcomes = self._list_outcomes(targets, predictions)
        class_count = _infer_class_count(outcomes)
        codes = np.ravel_multi_index([column + 1 for column in outcomes], [class_count + 1] * 3)
        _, first_rows, outcome_indices = np.unique(codes, return_index=True, return_inverse=True)
        matrices = [encode_one_hot(column[first_rows], class_count) for column in outcomes]
        return RowOutcomes(matrices, outcome_indices)

    def _list_outcomes(self, targets: ndarray, predictions: ndarray) -> list[ndarray]:
        """Return, per field of `Counts`, the class (row) that each row counts for, or -1."""
        labelled = targets.astype(np.int64)
        return [
            labelled,
            predictions.astype(np.int64),
            np.where(targets == predictions, labelled, -1),
        ]


def encode_one_hot(classes: ndarray, class_count: int) -> sparse.csr_array:
    """Return a matrix (row, class) with 1 at each row's class, and no entry where that is -1."""
    has_class = classes >= 0
    offsets = np.append(0, has_class.cumsum())
    values = np.ones(offsets[-1], np.int64)
    return sparse.csr_array((values, classes[has_class], offsets), (len(classes), class_count))


def _infer_class_count(outcomes: list[ndarray]) -> int:
    return 1 + max(int(column.max(initial=0)) for column in outcomes)
