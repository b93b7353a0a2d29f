"""One file per task type; `TaskType` is their contract."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.random import Generator
lazy from scipy import sparse

from pipeline.common.errors import UserError
from pipeline.common.plugins import METRICS, TASK_TYPES, list_plugins, load_plugin
from pipeline.metrics import Counts, Metric

DEFAULT_TASK_TYPE = "single_label"
MIN_IMBALANCE_RATIO = 3  # of the largest class to the smallest, for `auto` to select macro-F1
NoiseKind = Literal["uniform", "class_conditional", "ambiguous", "missing"]
type TextLabel = str | list[str]  # a class name, a text's class names, or a tag per token
type RowUnit = Literal["text", "token"]
type SparseMatrix = sparse.csr_array  # an alias defers the import


class RowOutcomes(NamedTuple):
    """Each row's contribution to `Counts`. Rows with equal contributions share one outcome."""

    matrices: Sequence[SparseMatrix]  # (outcome, class), one per field of `Counts`
    outcome_indices: ndarray  # (row)


class ScoredRows(NamedTuple):
    """A model's scores for held-out rows, in the order of their texts."""

    scores: ndarray  # (row, class)
    targets: ndarray
    is_text_start: ndarray  # (row), False for a token that is not the first of its text


class TaskType(ABC):
    """Everything that depends on the form of the labels, for one list of classes.

    A *row* is what a model scores: a text, or a token. *Targets* and *predictions* are arrays with
    one entry per row, in the task type's own encoding.
    """

    name: ClassVar[str]  # of its file
    title: ClassVar[str] = "classification"  # in a report
    row_unit: ClassVar[RowUnit] = "text"
    has_exclusive_classes: ClassVar[bool] = True  # whether every row has exactly one class
    noise_kinds: ClassVar[Sequence[NoiseKind]]
    supported_options: ClassVar[Sequence[str]] = ()  # of those that `require_support` is asked for
    # What `compare` uses by default:
    encoder_model: ClassVar[str] = "hybrid"
    sparse_model: ClassVar[str] = "ngrams"  # without an encoder; the SVM gets its features too
    blended_losses: ClassVar[Sequence[str]] = ()  # empty for every distinct loss
    other_objectives: ClassVar[Sequence[str]] = ()
    audit_losses: ClassVar[Sequence[str]]

    def __init__(self, class_names: Sequence[str] = ()) -> None:
        self.class_names = class_names

    @property
    @abstractmethod
    def undefined_metrics(self) -> Sequence[str]:
        """The metrics that would mislead, or repeat another."""

    @property
    def outcome_names(self) -> Sequence[str]:
        """The names of the classes that `count_outcomes` counts."""
        return self.class_names

    @property
    def outcome_noun(self) -> str:
        """What `count_outcomes` counts, for messages."""
        return "row"

    @property
    def can_abstain(self) -> bool:
        """Whether a text's label may be None."""
        return "--min-precision" in self.supported_options

    def list_metrics(self) -> list[str]:
        """Return the names of the metrics that apply."""
        return [name for name in list_plugins(METRICS) if name not in self.undefined_metrics]

    def require_support(self, option: str) -> None:
        """Raise a UserError unless the command or option `option` works for this task type."""
        if option not in self.supported_options:
            raise UserError(f"{option} is not supported for the task {self.name}")

    @abstractmethod
    def select_metric(self, class_counts: Sequence[int]) -> str:
        """Return the name of the metric that `auto` stands for."""

    @abstractmethod
    def encode_targets(self, labels: Sequence[TextLabel]) -> ndarray:
        """Return the targets of all rows, given the `labels` of their texts."""

    def prepare_text(self, text: str) -> str:
        """Return a text to predict as the model reads it."""
        return text

    @abstractmethod
    def decode_labels[Label](self, targets: ndarray, classes: Sequence[Label]) -> list[Any]:
        """Return each row's label, with `classes` as the names."""

    def format_predictions[Label](
        self,
        texts: Sequence[str],
        predictions: ndarray,
        probabilities: ndarray,
        classes: Sequence[Label],
    ) -> list[Any]:
        """Return what `Predictor.predict` gives per text, from the values of the texts' rows."""
        return self.decode_labels(predictions, classes)

    @abstractmethod
    def build_indicators(self, targets: ndarray, class_count: int) -> sparse.csr_array:
        """Return a matrix (row, class) with 1 where a row has a class, of the first classes."""

    def count_classes(self, targets: ndarray, class_count: int) -> ndarray:
        """Return how often each class (class) occurs in `targets`."""
        return np.bincount(self.build_indicators(targets, class_count).indices, None, class_count)

    @abstractmethod
    def compute_balancing_weights(self, targets: ndarray, classes: ndarray) -> ndarray:
        """Return weights (row, 1 or one of `classes`) that balance one-vs-rest classifiers."""

    @abstractmethod
    def get_strata(self, targets: ndarray) -> ndarray:
        """Return a non-negative integer (row) that splitters balance across folds."""

    @abstractmethod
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
        """Return a copy of `targets` in which `rate` of the labels are wrong.

        A higher rate makes a superset of them wrong, in the same way.

        Args:
            targets: Of whole texts.
            order: A permutation of the rows, in which they are corrupted.
            rate: The share of labels to corrupt.
            kind: One of `noise_kinds`.
            class_count: The number of classes that a wrong label may have.
            rng: The source of the wrong labels.
            confused_classes: For "ambiguous", the wrong class (row) that each text resembles.
        """

    def compute_initial_scores(self, class_counts: ndarray, row_count: int) -> ndarray | None:
        """Return the scores (class) that a linear head starts from, or None for 0."""
        return None

    @abstractmethod
    def compute_probabilities(self, logits: ndarray) -> ndarray:
        """Return probabilities (row, class) from `logits` (row, class)."""

    def fit_offsets(
        self, rows: ScoredRows, metric: Metric, class_counts: ndarray
    ) -> ndarray | None:
        """Return what to add (class) to scores before decoding, so that `metric` is highest.

        `class_counts` are of the training rows. None means that scores are decoded as they are.
        """
        return None

    @abstractmethod
    def decode_predictions(self, scores: ndarray, is_text_start: ndarray | None = None) -> ndarray:
        """Return the predictions for `scores` (row, class). `is_text_start` is of `ScoredRows`."""

    @abstractmethod
    def count_outcomes(self, targets: ndarray, predictions: ndarray) -> Counts:
        """Return the per-class counts over all rows, from which a metric is computed."""

    @abstractmethod
    def count_row_outcomes(self, targets: ndarray, predictions: ndarray) -> RowOutcomes:
        """Return the rows' contributions to `count_outcomes`, for the jackknife."""

    def compute_score(self, metric: Metric, targets: ndarray, predictions: ndarray) -> float:
        """Return `metric` in percent, to three decimals; 0 if there are no rows."""
        if len(targets) == 0:
            return 0.0
        return round(float(metric(self.count_outcomes(targets, predictions))), 3)


def list_label_names(label: TextLabel) -> list[str]:
    """Return the class names in one text's label."""
    return [label] if isinstance(label, str) else label


def map_label_names(function: Callable[[str], str], label: TextLabel) -> TextLabel:
    """Return one text's label with `function` applied to each class name."""
    return function(label) if isinstance(label, str) else list(map(function, label))


def is_imbalanced(class_counts: Sequence[int]) -> bool:
    """Return whether the classes differ much in size. One with at most 2 rows is ignored."""
    learnable_counts = [count for count in class_counts if count > 2] or [1]
    return max(learnable_counts) >= MIN_IMBALANCE_RATIO * min(learnable_counts)


def load_task_type(name: str = DEFAULT_TASK_TYPE, class_names: Sequence[str] = ()) -> TaskType:
    """Return the task type in the file `name`, for `class_names` in the order of their indices."""
    return _create_task_type(name, tuple(class_names))


@lru_cache(64)
def _create_task_type(name: str, class_names: tuple[str, ...]) -> TaskType:
    task_type: TaskType = load_plugin(TASK_TYPES, name, "Task")(class_names)
    return task_type
