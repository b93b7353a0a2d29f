"""The gradient of each head's loss at its logits, from the ordinary term files.

Calling a term costs far more than its arithmetic. So heads that differ only in their learning rate
are passed to it as one long batch, if their terms are declared `row_separable`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, override

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pipeline.losses import EnsembleLoss, Prediction
from pipeline.training.backends.linear_weights import BatchedLinearWeights
from pipeline.training.config import TrialConfig
from pipeline.training.context import RunContext
from pipeline.training.loss_factory import build_loss
from pipeline.training.steering import Steering

# Adam's, for a loss's own parameters. The heads' rates would make them diverge, and at 0.001 a
# learned weight would hardly move in a head's few hundred steps.
LOSS_LEARNING_RATE = 1e-2
_SHARED_INPUTS = ("scores", "targets", "log_probs", "cross_entropy", "miss")


class BatchedLosses:
    """The losses of the heads of `weights`, one per trial."""

    def __init__(
        self, context: RunContext, trials: Sequence[TrialConfig], weights: BatchedLinearWeights
    ) -> None:
        self.context = context
        device = weights.device
        # Padding rows have an index of their own, past the last, so they touch no row's state.
        targets = context.loss_targets
        self.targets = torch.tensor(
            np.concatenate([targets, np.zeros_like(targets[:1])]), device=device
        )
        row_count = len(self.targets)
        dense_features = weights.inputs.dense[:, :-1]  # without the bias
        feature_count = dense_features.shape[1] or None
        self.features = torch.as_tensor(dense_features, device=device) if feature_count else None

        self.groups: list[LossGroup] = []
        for _, same_loss in groupby(
            range(len(trials)), lambda h: trials[h].with_training_options(lr=1, encoder_weight=None)
        ):
            heads = list(same_loss)
            trial = trials[heads[0]]
            loss = build_loss(trial, context, feature_count, len(heads) * row_count).to(device)
            if loss.is_row_separable and not trial.held_out:
                self.groups.append(BatchedLossGroup(trial, loss, len(heads), row_count, device))
                continue
            for head in heads:
                loss = build_loss(trial, context, feature_count, row_count).to(device)
                self.groups.append(PerRunLoss(trial, loss, context, weights, head))
        self.by_head = [group.loss for group in self.groups for _ in range(group.head_count)]
        parameters = [parameter for group in self.groups for parameter in group.loss.parameters()]
        self.optimiser = None
        if parameters:
            self.optimiser = torch.optim.Adam(parameters, LOSS_LEARNING_RATE, fused=True)

    def start_epoch(self, rows: ndarray, epoch: int) -> None:
        """Tell each loss that `epoch` begins, with these training `rows`."""
        self.targets[:-1] = torch.tensor(self.context.draw_targets(epoch))
        for group in self.groups:
            group.start_epoch(rows, epoch)

    def compute_gradients(self, logits: Tensor, rows: ndarray) -> Tensor:
        """Return the gradient at `logits` (head, padded row, class) of each loss's sum over `rows`.

        The losses' own parameters take a step too.
        """
        logits.requires_grad_()
        group_sizes = [group.head_count * logits.shape[1] for group in self.groups]
        batch = CombinedBatch(logits, rows, self.targets, self.features, group_sizes)
        outputs = [
            output
            for index, group in enumerate(self.groups)
            for output in group.compute_outputs(batch, index)
        ]
        if outputs:
            values, factors = zip(*outputs, strict=True)
            torch.autograd.backward(torch.cat(values), torch.cat(factors))
        if self.optimiser:
            self.optimiser.step()
            self.optimiser.zero_grad()
        return torch.zeros_like(logits) if logits.grad is None else logits.grad


class CombinedBatch:
    """All heads' logits as one batch, so that the inputs that most terms need are computed once."""

    def __init__(
        self,
        logits: Tensor,
        rows: ndarray,
        targets: Tensor,
        features: Tensor | None,
        group_sizes: list[int],
    ) -> None:
        self.rows = rows
        self.features = features
        padding = np.full(logits.shape[1] - len(rows), len(targets) - 1)
        self.padded_rows = torch.as_tensor(np.append(rows, padding), device=logits.device)
        batch_targets = targets[self.padded_rows]
        repeated_targets = batch_targets.expand(len(logits), *batch_targets.shape).flatten(0, 1)
        self._prediction = Prediction(logits.flatten(0, 1), repeated_targets)
        if targets.dim() == 1:  # this needs no pass over the classes
            self._prediction.miss = -(-self._prediction.cross_entropy).expm1()
        self._group_sizes = group_sizes
        self._slices: dict[str, Sequence[Tensor]] = {}

    def get_input(self, name: str, group_index: int) -> Tensor:
        """Return one group's slice of the `Prediction` attribute `name`."""
        if name not in self._slices:
            self._slices[name] = getattr(self._prediction, name).split_with_sizes(self._group_sizes)
        return self._slices[name][group_index]


class LossInputsView(Prediction):
    """One group's slice of a `CombinedBatch`, as a term reads it."""

    def __init__(
        self, batch: CombinedBatch, group_index: int, row_offsets: Tensor, **batch_context: Any
    ) -> None:
        """`row_offsets` (head, 1) are added to the row indices, so each head has its own state."""
        self._batch = batch
        self._group_index = group_index
        self._row_offsets = row_offsets
        vars(self).update(batch_context)

    @cached_property
    def rows(self) -> Tensor:  # type: ignore[override]
        return (self._row_offsets + self._batch.padded_rows).flatten()

    @cached_property
    def features(self) -> Tensor:  # type: ignore[override]
        features = self._batch.features
        if features is None:
            raise AttributeError  # `Prediction.__getattr__` then names the missing input
        return features[self._batch.padded_rows % len(features)].repeat(len(self._row_offsets), 1)


def _create_shared_input_property(name: str) -> property:
    """Return a property that reads the batch's input `name` for the view's group."""
    return property(lambda view: view._batch.get_input(name, view._group_index))


for _name in _SHARED_INPUTS:
    setattr(LossInputsView, _name, _create_shared_input_property(_name))


class LossGroup(ABC):
    """Adjacent heads whose loss is computed in one call."""

    def __init__(self, trial: TrialConfig, loss: EnsembleLoss, head_count: int) -> None:
        self.trial = trial
        self.loss = loss
        self.head_count = head_count
        self.batch_context: dict[str, Any] = {"epochs": trial.train.epochs}

    def start_epoch(self, rows: ndarray, epoch: int) -> None:
        """Prepare for `epoch`, which has these training `rows`."""
        self.batch_context["epoch"] = epoch

    @abstractmethod
    def compute_outputs(
        self, batch: CombinedBatch, group_index: int
    ) -> list[tuple[Tensor, Tensor]]:
        """Return pairs of loss values and their factors. The sum of the products is the loss."""


class BatchedLossGroup(LossGroup):
    """Heads with the same row-separable terms, at constant weights."""

    def __init__(
        self,
        trial: TrialConfig,
        loss: EnsembleLoss,
        head_count: int,
        row_count: int,
        device: torch.device,
    ) -> None:
        super().__init__(trial, loss, head_count)
        class_counts = loss.class_counts
        assert class_counts is not None
        loss.initialize_scales(len(class_counts), {"epochs": trial.train.epochs})
        self.factors: list[Tensor] = []
        self.row_offsets = row_count * torch.arange(head_count, device=device)[:, None]
        if not loss.multi_label:
            priors = Prediction(class_counts[None], class_counts, class_counts=class_counts).priors
            self.batch_context |= {
                "class_counts": class_counts,
                "classes": len(class_counts),
                "priors": priors,
            }
        if loss.transitions is not None:
            self.batch_context["transitions"] = loss.transitions

    @override
    def compute_outputs(
        self, batch: CombinedBatch, group_index: int
    ) -> list[tuple[Tensor, Tensor]]:
        view: Prediction = LossInputsView(
            batch, group_index, self.row_offsets, **self.batch_context
        )
        if self.loss.multi_label:
            view = self.loss.create_batch(view.scores, view.targets, **self.batch_context)
        if not self.factors:
            term_weights = self.loss.weighting.weights() * self.loss.scales
            self.factors = [weight.repeat(len(view.targets)) for weight in term_weights]
        return [(term(view), f) for term, f in zip(self.loss.terms, self.factors, strict=True)]


class PerRunLoss(LossGroup):
    """One head with any other loss, called as in an ordinary loop. It is a `SteeredRun`."""

    def __init__(
        self,
        trial: TrialConfig,
        loss: EnsembleLoss,
        context: RunContext,
        weights: BatchedLinearWeights,
        head: int,
    ) -> None:
        super().__init__(trial, loss, 1)
        self.context = context
        self.weights = weights
        self.head = head
        self.steering = Steering(trial, context, loss) if trial.held_out else None
        self.seed = int(context.create_rng("dropout").integers(2**62))
        self.is_trained: ndarray | None = None  # (row); None while no row is held out
        # Stands for the head's weights in a gradient, and takes no memory.
        shape = weights.inputs.feature_count, context.class_count
        self.placeholder = torch.zeros(1, device=weights.device).expand(shape).requires_grad_()

    @override
    def start_epoch(self, rows: ndarray, epoch: int) -> None:
        super().start_epoch(rows, epoch)
        trained_rows = self.steering.start_epoch(rows, epoch) if self.steering else rows
        self.is_trained = None
        if len(trained_rows) < len(rows):
            self.is_trained = np.isin(np.arange(len(self.context.targets)), trained_rows)

    @override
    def compute_outputs(
        self, batch: CombinedBatch, group_index: int
    ) -> list[tuple[Tensor, Tensor]]:
        selection: slice | ndarray = slice(len(batch.rows))
        if self.is_trained is not None:
            selection = np.flatnonzero(self.is_trained[batch.rows])
            if len(selection) == 0:
                return []
        scores = batch.get_input("scores", group_index)[selection]
        targets = batch.get_input("targets", group_index)[selection]
        rows = batch.padded_rows[selection]
        features = None if batch.features is None else batch.features[rows]
        batch_context = self.batch_context | {"rows": rows, "features": features}
        self.seed += 1  # a term's random draws must not depend on the other heads'
        torch.default_generator.manual_seed(self.seed)
        if self.steering:
            attached_scores = self._attach_to_weights(scores, batch.rows[selection])
            self.steering.update_weighting(self, attached_scores, targets, batch_context)
        value = self.loss.weighting(self.loss.compute_term_values(scores, targets, **batch_context))
        factor = len(scores) if self.trial.reduction == "mean" else 1
        return [(value[None], value.new_tensor([factor]))]

    def _attach_to_weights(self, scores: Tensor, rows: ndarray) -> Tensor:
        """Return `scores` of `rows` as a differentiable function of `placeholder`."""
        attached: Tensor = _PrecomputedProduct.apply(self.placeholder, scores.detach(), self, rows)
        return attached

    def get_parameters(self) -> Iterable[Tensor]:
        """Return the stand-in for the head's weights."""
        return [self.placeholder]

    def score_held_out_rows(self, rows: ndarray) -> tuple[Tensor, Tensor]:
        """Return the rows' differentiable scores, and their targets."""
        targets = torch.as_tensor(self.context.loss_targets[rows], device=self.weights.device)
        scores = self.weights.compute_logits(rows, self.head)[0]
        return self._attach_to_weights(scores, rows), targets


class _PrecomputedProduct(torch.autograd.Function):
    """Passes scores through, and gives the sparse gradient that they have at a head's weights."""

    @staticmethod
    def forward(
        ctx: Any, placeholder: Tensor, scores: Tensor, run: PerRunLoss, rows: ndarray
    ) -> Tensor:
        ctx.saved = run, rows, placeholder.shape
        return scores.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        run, rows, shape = ctx.saved
        indices, values = run.weights.gather_inputs(rows)
        values[:, run.weights.encoder_features] *= run.weights.encoder_weights[run.head]
        gradient = torch.sparse_coo_tensor(
            indices[None], values.T @ upstream, shape, is_coalesced=True, check_invariants=False
        )
        return gradient, None, None, None
