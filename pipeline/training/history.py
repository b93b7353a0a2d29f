"""A run's scores by epoch, and the predictions of its best epoch."""

import math

from numpy import ndarray
from torch import Tensor

from pipeline.training.context import RunContext
from pipeline.training.run_result import RunResult, round_values


class EpochHistory:
    """Selects the epoch with the best validation score or, without validation rows, the last."""

    def __init__(self, context: RunContext, patience: int | None) -> None:
        self.context = context
        self.patience = patience
        self.epoch = self.best_epoch = 0
        self._best_score = -math.inf
        self._curves: dict[str, list] = {"dev": [], "test": [], "weights": [], "terms": []}

    @property
    def has_stopped_early(self) -> bool:
        return self.epoch - self.best_epoch == self.patience

    def add_epoch(self, scores: ndarray, term_weights: Tensor, term_means: Tensor) -> None:
        """Record the next epoch's `scores` (scored row, class), and its loss terms' values."""
        context = self.context
        validation_count = len(context.validation_rows)
        predictions = context.decode_scores(scores)
        score = context.compute_validation_score(predictions)
        self.epoch += 1
        self._last_predictions = predictions[validation_count:]
        self._curves["dev"].append(score)
        self._curves["test"].append(
            context.compute_score(context.test_rows, self._last_predictions)
        )
        self._curves["weights"].append(round_values(term_weights))
        self._curves["terms"].append(round_values(term_means))
        if self.epoch == 1 or validation_count == 0 or score > self._best_score:
            self.best_epoch = self.epoch
            self._best_score = score
            self._best_predictions = predictions

    def create_result(self, cpu_seconds: float, machine: dict[str, str]) -> RunResult:
        """Return the run's result, with the best epoch's predictions."""
        return self.context.create_result(
            self._best_predictions,
            predictions_last=self._last_predictions,
            best_epoch=self.best_epoch,
            cpu_seconds=round(cpu_seconds, 3),
            machine=machine,
            **self._curves,
        )
