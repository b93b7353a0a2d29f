"""One split of a dataset, with everything that its runs share."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, cast

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from pipeline.common.plugins import METRICS, load_plugin
from pipeline.data.dataset import TEST, TRAIN, UNUSED, VALIDATION, Dataset
from pipeline.data.label_noise import add_label_noise
from pipeline.data.splits import hold_out_rows
from pipeline.metrics import Metric
from pipeline.splitters import create_splitter
from pipeline.tasks import NoiseKind, ScoredRows
from pipeline.training.config import ExperimentConfig
from pipeline.training.run_result import RunResult, VerifiedTestRow

# A stream's name is part of its seed, so renaming one changes results.
type RandomStream = Literal[
    "weights", "order", "dropout", "noise", "lambdas", "steering", "review", "targets"
]
HELD_OUT_FOLD_COUNT = 5
MIN_RELATIVE_PROBABILITY = 0.15  # of a soft target's top class; a rarer draw would only add noise
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class CorrectedLabels(NamedTuple):
    """What verified labels change in a run."""

    targets: ndarray  # of every row
    probabilities: ndarray | None = None  # (row, class); the training rows' soft targets
    train_rows: ndarray | None = None  # if they are not the split's; a row may occur several times


@dataclass(frozen=True)
class RunContext:
    """The inputs of every run on one fold or seed, at one noise rate."""

    experiment: ExperimentConfig
    dataset: Dataset
    features: Any  # of every row, as the model's `featurise` returned them
    run_index: int = 0
    noise_rate: float = 0.0
    device: str = "cpu"
    label_model_features: Any = None  # a linear head's, under `uses_linear_features`
    corrections: CorrectedLabels | None = None  # set by `apply_verified_labels`
    noise_kind: str = ""  # by default the experiment's first
    transitions: dict[str, ndarray] = field(default_factory=dict, init=False)  # cached, by source

    def create_rng(self, stream: RandomStream) -> Generator:
        """Return a new generator. It is the same for every objective, so comparisons are paired."""
        seeds = self.experiment.seed, self.dataset.metadata.seed, self.run_index
        return np.random.default_rng([*seeds, *stream.encode()])

    @cached_property
    def train_rows(self) -> ndarray:
        if self.corrections and self.corrections.train_rows is not None:
            return self.corrections.train_rows
        return self.dataset.get_rows(self.run_index, TRAIN)

    @cached_property
    def validation_rows(self) -> ndarray:
        return self.dataset.get_rows(self.run_index, VALIDATION)

    @cached_property
    def test_rows(self) -> ndarray:
        return self.dataset.get_rows(self.run_index, TEST)

    @cached_property
    def scored_rows(self) -> ndarray:
        """The validation rows, followed by the test rows."""
        return np.append(self.validation_rows, self.test_rows)

    @cached_property
    def given_targets(self) -> ndarray:
        """The targets of every row, with this context's label noise."""
        rng = self.create_rng("noise")
        targets = add_label_noise(self.dataset, self.run_index, self.noise_rate, self._kind, rng)
        if self.experiment.validation_labels == "clean":
            targets[self.validation_rows] = self.dataset.get_true_targets()[self.validation_rows]
        return targets

    @property
    def _kind(self) -> NoiseKind:
        return cast(NoiseKind, self.noise_kind) or self.experiment.noise_kinds[0]

    @property
    def targets(self) -> ndarray:
        """The targets to train and score on: `given_targets`, with any corrections."""
        return self.corrections.targets if self.corrections else self.given_targets

    @property
    def loss_targets(self) -> ndarray:
        """`targets` as a loss takes them: without a column for a class that no model outputs."""
        return self.targets if self.targets.ndim == 1 else self.targets[:, : self.class_count]

    @property
    def has_unreliable_test_labels(self) -> bool:
        """Whether the test rows are a fold of the data that the user has found errors in."""
        return bool(self.experiment.verified and self.dataset.metadata.fold_count)

    def draw_targets(self, epoch: int) -> ndarray:
        """Return every row's target for `epoch`: `targets`, or a draw from the soft targets.

        Drawing gives any loss its expected value under a soft target. A row's draws follow a
        low-discrepancy sequence, so a few epochs match its probabilities closely.
        """
        if self.corrections is None or self.corrections.probabilities is None:
            return self.loss_targets
        probabilities = self.corrections.probabilities
        is_likely = probabilities >= MIN_RELATIVE_PROBABILITY * probabilities.max(
            axis=1, keepdims=True
        )
        cumulative = (probabilities * is_likely).cumsum(axis=1)
        quantiles = (
            self.create_rng("targets").random(len(probabilities)) + epoch * _GOLDEN_RATIO
        ) % 1
        targets: ndarray = (cumulative <= quantiles[:, None] * cumulative[:, -1:]).sum(axis=1)
        return targets

    def with_training_rows(self, rows: ndarray) -> Self:
        """Return a context with the same given labels that trains on `rows`, and scores none."""
        roles = np.full(len(self.given_targets), UNUSED, np.int8)
        roles[rows] = TRAIN
        dataset = replace(self.dataset, targets=self.given_targets, roles=roles[None])
        return replace(self, dataset=dataset, run_index=0, noise_rate=0.0, corrections=None)

    def create_fold_contexts(
        self, rows: ndarray, train_rows: ndarray, is_time_ordered: bool = False
    ) -> list[Self]:
        """Return a context per fold of `rows`, which tests on it and trains on other `train_rows`.

        The folds cover all `rows` or, if `is_time_ordered`, the later ones.
        """
        base = self.with_training_rows(train_rows)
        dataset = base.dataset
        splitter_name = "grouped" if dataset.metadata.keeps_groups else "stratified"
        splitter = create_splitter(
            "time_ordered" if is_time_ordered else splitter_name, HELD_OUT_FOLD_COUNT
        )
        attributes = dataset.row_attributes._replace(group_ids=dataset.group_ids).take_rows(rows)
        contexts = []
        for mask in splitter.generate_splits(attributes, self.create_rng("order")):
            if mask.any():
                roles = hold_out_rows(dataset, dataset.roles[0], splitter, rows[mask], TEST)
                contexts.append(replace(base, dataset=replace(dataset, roles=roles[None])))
        return contexts

    @property
    def class_count(self) -> int:
        """The number of a model's outputs."""
        return len(self.dataset.metadata.trained_classes)

    @cached_property
    def class_counts(self) -> ndarray:
        """How often each class occurs in the training rows."""
        return self.dataset.task_type.count_classes(self.targets[self.train_rows], self.class_count)

    @cached_property
    def _metric(self) -> Metric:
        metric: Metric = load_plugin(METRICS, self.experiment.metric)
        return metric

    def compute_score(self, rows: ndarray, predictions: ndarray) -> float:
        """Return the experiment's metric, in percent, of `predictions` for `rows`."""
        return self.dataset.task_type.compute_score(self._metric, self.targets[rows], predictions)

    def fit_offsets(self, rows: ndarray, scores: ndarray) -> ndarray | None:
        """Return the task type's offsets, if any, for the `scores` of the held-out `rows`."""
        if len(rows) == 0 or not np.isfinite(scores).all():
            return None
        scored_rows = ScoredRows(scores, self.targets[rows], self.dataset.is_text_start[rows])
        return self.dataset.task_type.fit_offsets(scored_rows, self._metric, self.class_counts)

    def decode_scores(self, scores: ndarray) -> ndarray:
        """Return the predictions for `scored_rows`, with offsets from the validation rows."""
        offsets = self.fit_offsets(self.validation_rows, scores[: len(self.validation_rows)])
        return self.dataset.task_type.decode_predictions(
            scores if offsets is None else scores + offsets,
            self.dataset.is_text_start[self.scored_rows],
        )

    def compute_validation_score(self, predictions: ndarray) -> float:
        """Return the metric on the validation rows, from `predictions` for `scored_rows`."""
        return self.compute_score(self.validation_rows, predictions[: len(self.validation_rows)])

    @cached_property
    def _shared_result_fields(self) -> dict[str, Any]:
        metadata = self.dataset.metadata
        has_duplicates = (
            metadata.is_user_dataset or metadata.duplicate_count > metadata.row_count / 100
        )
        return {
            "groups": self.dataset.group_ids[self.test_rows if has_duplicates else []],
            "run": self.run_index,
            "noise": self.noise_rate,
            "noise_kind": self._kind if self.noise_rate else "",
            "train_rows": len(self.train_rows),
            "rows": self.dataset.row_numbers[self.test_rows],
            "labels": self.targets[self.test_rows],
            "repeated": self.dataset.find_overlap(self.run_index),
            "verified": self._list_verified_test_rows(),
        }

    def _list_verified_test_rows(self) -> list[VerifiedTestRow]:
        if not (self.has_unreliable_test_labels and self.experiment.has_verified_sample):
            return []
        assert self.corrections and self.corrections.probabilities is not None
        predicted = self.dataset.task_type.decode_predictions(self.corrections.probabilities)
        positions = {row: position for position, row in enumerate(self.test_rows.tolist())}
        return [
            VerifiedTestRow(positions[label.row], int(predicted[label.row]), label.weight)
            for label in self.experiment.verified
            if label.row in positions
        ]

    def create_result(self, predictions: ndarray, **fields: Any) -> RunResult:
        """Return a run's result from its `predictions` for `scored_rows`, and other `fields`."""
        validation_predictions, test_predictions = np.split(
            predictions, [len(self.validation_rows)]
        )
        is_constant = bool((validation_predictions == validation_predictions[:1]).all())
        defaults: dict[str, Any] = {
            "dev": [self.compute_validation_score(predictions)],
            "is_collapsed": is_constant and len(validation_predictions) > 1,
        }
        if self.dataset.metadata.is_user_dataset:
            defaults["dev_rows"] = self.dataset.row_numbers[self.validation_rows]
            defaults["dev_labels"] = self.targets[self.validation_rows]
            defaults["dev_predictions"] = validation_predictions
        return RunResult(
            predictions=test_predictions, **self._shared_result_fields, **defaults | fields
        )

    def create_result_from_scores(self, scores: ndarray, **fields: Any) -> RunResult:
        """Return a run's result from its `scores` (scored row, class), and other `fields`."""
        return self.create_result(self.decode_scores(scores), **fields)
