"""Trains many linear heads on one split at once: plain SGD, with the rate falling to 0.

A batch is gathered once, and one matrix product serves every loss and learning rate.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import batched, groupby
from typing import override

import numpy as np
import pandas as pd
import torch
from numpy import ndarray
from scipy.sparse import csr_matrix
from torch import Tensor

from pipeline.common.hardware import CpuTimer, describe_device, get_device, use_single_thread
from pipeline.inference.linear_model import BIAS_INPUT, LinearInputs, LinearModel
from pipeline.inference.model import Model
from pipeline.training.backends import TrainingBackend, TrainingOutput
from pipeline.training.backends.batched_losses import BatchedLosses
from pipeline.training.backends.linear_weights import BatchedLinearWeights, KernelLinearWeights
from pipeline.training.config import ExperimentConfig, TrainingConfig, TrialConfig
from pipeline.training.context import RunContext
from pipeline.training.run_result import round_values

MAX_GROUP_BYTES = 400 << 20  # of the weights and scores that are held at a time
# PyTorch rounds differently in the last, partial SIMD vector of an array. With every batch padded
# to a multiple of this, a run's numbers do not depend on which other runs train with it.
BATCH_ALIGNMENT = 32
MIN_STEPS_PER_EPOCH = 16


class BatchedLinearBackend(TrainingBackend):
    is_batched = True
    model_class: type[LinearModel]

    @classmethod
    @override
    def get_batch_key(cls, experiment: ExperimentConfig) -> Hashable:
        return experiment.grid, experiment.dataset, experiment.model, experiment.verification

    @classmethod
    @override
    def validate_trial(cls, model_class: type[Model], trial: TrialConfig) -> None:
        if trial.train.optimiser != "sgd" or trial.train.l2:
            raise ValueError(
                "linear heads require train.optimiser='sgd' and train.l2=0, got "
                f"optimiser={trial.train.optimiser!r}, l2={trial.train.l2}; "
                "a lower train.lr regularizes them"
            )

    @override
    def estimate_memory_bytes(self) -> int:
        features = self.context.features
        extractors = self.model_class.select_extractors(self.network, features)
        input_bytes = sum(e.estimate_memory_bytes(features.blocks[e.name]) for e in extractors)
        score_bytes = 4 * self.context.class_count * len(self.context.scored_rows)
        return MAX_GROUP_BYTES + input_bytes + 25 * score_bytes

    @cached_property
    def _untrained_model(self) -> LinearModel:
        context = self.context
        return self.model_class.fit_extractors(
            self.network, context.features, context.train_rows, context.class_count
        )

    @cached_property
    def _merged_inputs(self) -> tuple[LinearInputs, csr_matrix]:
        """All rows' inputs after `merge_identical_features`, and its expansion matrix."""
        inputs = self._untrained_model.transform_features(self.context.features)
        return merge_identical_features(inputs, self.context.train_rows)

    @override
    def train_runs(
        self, trials: Sequence[TrialConfig], keep_models: bool = False
    ) -> Iterator[TrainingOutput]:
        inputs, _ = self._merged_inputs
        rows_per_head = inputs.feature_count + 2 * len(self.context.scored_rows)
        max_head_count = max(1, MAX_GROUP_BYTES // (4 * self.context.class_count * rows_per_head))
        for _, same_schedule in groupby(trials, lambda t: (t.train.epochs, t.train.batch_size)):
            for group in batched(same_schedule, max_head_count, strict=False):
                yield from self._train_group(group, keep_models)

    def _train_group(
        self, trials: Sequence[TrialConfig], keep_models: bool
    ) -> Iterator[TrainingOutput]:
        context = self.context
        inputs, expansion = self._merged_inputs
        settings = [trial.train for trial in trials]
        encoder_weights = [1 if s.encoder_weight is None else s.encoder_weight for s in settings]
        device = get_device(context.device)
        timer = CpuTimer()
        with use_single_thread(), timer.measure():
            weights_class = KernelLinearWeights if device.type == "cpu" else BatchedLinearWeights
            weights = weights_class(inputs, encoder_weights, context.class_count, device)
            term_weights = run_sgd(context, trials, weights)
            scores_by_head = weights.compute_logits(context.scored_rows).cpu().numpy()
        for head, scores in enumerate(scores_by_head):
            result = context.create_result_from_scores(
                scores,
                best_epoch=trials[head].train.epochs,
                weights=[round_values(by_head[head]) for by_head in term_weights],
                cpu_seconds=round(timer.seconds / len(trials), 4),
                machine=describe_device(device),
            )
            model = None
            if keep_models:
                head_weights = expansion @ weights.get_head_weights(head)
                model = self._untrained_model.copy_with_weights(head_weights)
            yield TrainingOutput(result if np.isfinite(scores).all() else None, model, scores)


def merge_identical_features(
    inputs: LinearInputs, rows: ndarray
) -> tuple[LinearInputs, csr_matrix]:
    """Merge the sparse features that are equal in all of `rows`, such as a rare word's n-grams.

    Training on `rows` would give each of them the same weight, so merging is exact.

    Returns:
        The inputs with fewer features, and the matrix (feature, merged feature) that expands
        their weights to the original features.
    """
    sparse_count, dense_count = inputs.sparse.shape[1], inputs.dense.shape[1]
    signatures = inputs.sparse[rows].T @ np.random.default_rng(0).random(len(rows))
    sparse_groups, _ = pd.factorize(signatures)  # the frequent features stay first
    dense_groups = sparse_groups.max(initial=-1) + 1 + np.arange(dense_count)
    groups = np.append(sparse_groups, dense_groups)
    values = np.bincount(groups)[groups].astype(np.float32) ** -0.5
    expansion = csr_matrix((values, groups, np.arange(inputs.feature_count + 1)))
    merged = inputs.sparse @ expansion[:sparse_count, :-dense_count]
    return LinearInputs(merged, inputs.dense), expansion


def compute_batch_size(context: RunContext, settings: TrainingConfig) -> int:
    """Return `settings.batch_size`, or less if an epoch would have too few steps."""
    block_count = math.ceil(len(context.train_rows) / (MIN_STEPS_PER_EPOCH * BATCH_ALIGNMENT))
    return min(settings.batch_size, block_count * BATCH_ALIGNMENT)


def run_sgd(
    context: RunContext, trials: Sequence[TrialConfig], weights: BatchedLinearWeights
) -> list[list[Tensor]]:
    """Train `weights`, a head per trial. Return the loss terms' weights, by epoch and head."""
    task_type = context.dataset.task_type
    initial_scores = task_type.compute_initial_scores(context.class_counts, len(context.train_rows))
    if initial_scores is not None:
        weights.set_bias_weights(initial_scores / BIAS_INPUT)
    losses = BatchedLosses(context, trials, weights)
    settings = trials[0].train
    batch_size = compute_batch_size(context, settings)
    padded_size = math.ceil(batch_size / BATCH_ALIGNMENT) * BATCH_ALIGNMENT
    step_count = settings.epochs * math.ceil(len(context.train_rows) / batch_size)
    # The rates are per row, so a shorter batch takes a shorter step and every row counts alike.
    rates = [t.train.lr / (settings.batch_size if t.reduction == "mean" else 1) for t in trials]
    schedule = np.outer(np.arange(step_count, 0, -1) / -step_count, rates)[..., None, None]
    step_sizes = iter(torch.tensor(schedule, dtype=torch.float32, device=weights.device))

    order_rng = context.create_rng("order")
    update = torch.zeros(len(trials), padded_size, context.class_count, device=weights.device)
    term_weights = []
    for epoch in range(1, settings.epochs + 1):
        shuffled = order_rng.permutation(context.train_rows)
        losses.start_epoch(shuffled, epoch)
        for rows in np.split(shuffled, range(batch_size, len(shuffled), batch_size)):
            logits = weights.apply_update_and_compute_logits(update, rows, padded_size)
            update = losses.compute_gradients(logits, rows).mul_(next(step_sizes))
        term_weights.append([loss.weighting.weights().detach().clone() for loss in losses.by_head])
    weights.apply_update_and_compute_logits(update, context.train_rows[:0], 0)
    return term_weights
