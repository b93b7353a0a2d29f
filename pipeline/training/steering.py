"""Feeds held-out training rows to a `ValidationGuidedWeighting`."""

import math
from collections.abc import Iterable
from itertools import count, cycle
from typing import Any, Protocol

import numpy as np
from numpy import ndarray
from torch import Tensor

from pipeline.losses import EnsembleLoss
from pipeline.training.config import TrialConfig
from pipeline.training.context import RunContext

MAX_BATCH_SIZE = 256  # of the held-out rows


class SteeredRun(Protocol):
    """What steering needs of a run."""

    def get_parameters(self) -> Iterable[Tensor]:
        """Return the model's parameters."""

    def score_held_out_rows(self, rows: ndarray) -> tuple[Tensor, Tensor]:
        """Return the rows' scores, differentiable and without dropout, and their targets."""


class Steering:
    """Holds rows out for the first third of the epochs; then they train, and the weights stay."""

    def __init__(self, trial: TrialConfig, context: RunContext, loss: EnsembleLoss) -> None:
        rows = context.create_rng("steering").permutation(context.train_rows)
        self.held_out_rows = rows[: int(trial.held_out * len(rows))]
        self.loss = loss
        self.last_epoch = math.ceil(trial.train.epochs / 3) if len(self.held_out_rows) else 0
        batch_count = len(self.held_out_rows) // MAX_BATCH_SIZE + 1
        self.batches = cycle(np.array_split(self.held_out_rows, batch_count))
        self.step_interval = trial.steer_every
        self.step_indices = count()
        self.is_active = False

    def start_epoch(self, rows: ndarray, epoch: int) -> ndarray:
        """Return those of `rows` that train in `epoch`, in the same order."""
        self.is_active = epoch <= self.last_epoch
        return rows[~np.isin(rows, self.held_out_rows)] if self.is_active else rows

    def update_weighting(
        self, run: SteeredRun, scores: Tensor, targets: Tensor, batch_context: dict[str, Any]
    ) -> None:
        """Steer the loss at every `steer_every`th call, given the training batch's arguments."""
        if self.is_active and next(self.step_indices) % self.step_interval == 0:
            held_out = run.score_held_out_rows(next(self.batches))
            self.loss.steer(run.get_parameters(), scores, targets, *held_out, **batch_context)
