"""The training loop: one run of a `Classifier` at a time."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, override

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pipeline.common.hardware import CpuTimer, describe_device, get_device, use_single_thread
from pipeline.inference.model import Model, get_model_class, parse_model_config
from pipeline.training.backends import TrainingBackend, TrainingOutput
from pipeline.training.classifier import Classifier
from pipeline.training.config import ExperimentConfig, TrialConfig
from pipeline.training.context import RunContext
from pipeline.training.history import EpochHistory
from pipeline.training.loss_factory import build_loss
from pipeline.training.steering import Steering


class SequentialBackend(TrainingBackend):
    is_batched = False
    model_class: type[Classifier]

    @classmethod
    @override
    def get_batch_key(cls, experiment: ExperimentConfig) -> Hashable:
        return experiment.name

    @classmethod
    @override
    def validate_trial(cls, model_class: type[Model], trial: TrialConfig) -> None:
        assert issubclass(model_class, Classifier)
        model_class.validate_training_config(trial.train)
        if trial.member:
            raise ValueError("a blend needs a linear head, such as hybrid")

    @override
    def estimate_memory_bytes(self) -> int:
        return self.model_class.estimate_memory_bytes(self.context)

    @override
    def train_runs(
        self, trials: Sequence[TrialConfig], keep_models: bool = False
    ) -> Iterator[TrainingOutput]:
        for trial in trials:
            yield train_run(self.context, trial, keep_models)


@use_single_thread()
def train_run(context: RunContext, trial: TrialConfig, keep_model: bool = False) -> TrainingOutput:
    """Train `trial`, and return the predictions and model of the best validation epoch.

    Without validation rows, the last epoch is the best.
    """
    trainer = Trainer(context, trial)
    timer = CpuTimer()
    history = EpochHistory(context, trial.train.patience)
    best_state = {}
    while history.epoch < trial.train.epochs and not history.has_stopped_early:
        with timer.measure():
            term_means = trainer.train_epoch().cpu()
        if not all(t.detach().sum().isfinite() for t in (term_means, *trainer.trained_parameters)):
            return TrainingOutput(None)
        scores = trainer.compute_scores(context.scored_rows)
        history.add_epoch(scores, trainer.loss.weighting.weights(), term_means)
        if keep_model and history.best_epoch == history.epoch:
            best_state = {k: v.clone() for k, v in trainer.model.state_dict().items()}

    if keep_model:
        trainer.model.load_state_dict(best_state)
    machine = describe_device(trainer.device) | {"precision": trainer.model.precision}
    result = history.create_result(timer.seconds, machine)
    return TrainingOutput(result, trainer.model if keep_model else None)


class Trainer:
    """One run's model, loss and optimiser. It is its steering's `SteeredRun`."""

    def __init__(self, context: RunContext, trial: TrialConfig) -> None:
        network = context.experiment.network
        model_class = get_model_class(network)
        assert issubclass(model_class, Classifier)
        self.context = context
        self.settings = trial.train
        self.epoch = 0
        self.device = get_device("cpu" if model_class.is_cpu_only else context.device)
        torch.manual_seed(context.create_rng("weights").integers(2**63))
        self.model = model_class.start(parse_model_config(network), context).to(self.device)
        self.batcher = self.model.batcher(context.features)
        self.targets = torch.tensor(context.loss_targets, device=self.device)
        self.loss = build_loss(trial, context, self.model.feature_count).to(self.device)
        self.steering = Steering(trial, context, self.loss) if trial.held_out else None

        parameters = *self.model.parameters(), *self.loss.parameters()
        self.trained_parameters = [parameter for parameter in parameters if parameter.requires_grad]
        l2_by_parameter = dict.fromkeys(self.trained_parameters, 0.0)
        l2_by_parameter |= dict.fromkeys(self.model.output_layer(), self.settings.l2)
        batch_count = math.ceil(len(context.train_rows) / self.settings.batch_size)
        step_count = self.settings.epochs * batch_count
        self.optimiser = self.model.optimiser(l2_by_parameter, self.settings, step_count)

        self.order_rng = context.create_rng("order")
        self.model.dropout_rng = context.create_rng("dropout")
        torch.manual_seed(context.create_rng("dropout").integers(2**63))

    def train_epoch(self) -> Tensor:
        """Make one pass over the training rows, and return each term's mean over the batches."""
        self.epoch += 1
        self.model.train()
        self.targets = torch.tensor(self.context.draw_targets(self.epoch), device=self.device)
        batch_size = self.settings.batch_size
        rows = self.order_rng.permutation(self.context.train_rows)
        if self.steering:
            rows = self.steering.start_epoch(rows, self.epoch)
        rows = self.model.order_epoch_rows(rows, self.batcher.lengths, batch_size)
        host_batches = np.split(rows, range(batch_size, len(rows), batch_size))
        device_batches = torch.as_tensor(rows, device=self.device).split(batch_size)
        term_values = list(map(self.train_step, host_batches, device_batches, strict=True))
        self.optimiser.flush_updates()
        return torch.stack(term_values).mean(dim=0)

    def train_step(self, rows: ndarray, device_rows: Tensor) -> Tensor:
        """Update the model on one batch of rows, and return each term's value."""
        scores, features = self.model(self._load_batch(rows, device_rows))
        targets = self.targets.index_select(0, device_rows)
        batch_context = {"rows": device_rows, "features": features}
        batch_context |= {"epoch": self.epoch, "epochs": self.settings.epochs}
        if self.steering:
            self.steering.update_weighting(self, scores, targets, batch_context)
        term_values = self.loss.compute_term_values(scores, targets, **batch_context)
        self.loss.weighting(term_values).backward()
        self.optimiser.step()
        return term_values.detach()

    def _load_batch(self, rows: ndarray, device_rows: Tensor) -> Any:
        batch = self.batcher(rows, device_rows)
        self.optimiser.flush_updates(batch)
        return batch

    def get_parameters(self) -> Iterable[Tensor]:
        """Return the model's parameters."""
        return self.model.parameters()

    def score_held_out_rows(self, rows: ndarray) -> tuple[Tensor, Tensor]:
        """Return the rows' scores, differentiable and without dropout, and their targets."""
        device_rows = torch.as_tensor(rows, device=self.device)
        self.model.eval()
        scores = self.model(self._load_batch(rows, device_rows)).scores
        self.model.train()
        return scores, self.targets[device_rows]

    def compute_scores(self, rows: ndarray) -> ndarray:
        """Return the model's current scores (row, class) for `rows`."""
        scores = np.empty((len(rows), self.context.class_count), np.float32)
        for indices, chunk_scores in self.model.generate_score_chunks(self.batcher, rows):
            scores[indices] = chunk_scores
        return scores
