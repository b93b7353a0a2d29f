"""Ways to train a model; `TrainingBackend` is their contract."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from numpy import ndarray

from pipeline.common.plugins import BACKENDS, load_plugin
from pipeline.inference.model import Model, get_model_class, parse_model_config
from pipeline.training.config import ExperimentConfig, TrialConfig
from pipeline.training.context import RunContext
from pipeline.training.run_result import RunResult


class TrainingOutput(NamedTuple):
    """What training one trial gives."""

    result: RunResult | None  # None if the run diverged
    model: Model | None = None  # as it was for the result's predictions, under `keep_models`
    scores: ndarray | None = None  # (scored row, class), from a batched backend


class TrainingBackend(ABC):
    """Trains runs of one model on one split. A model names its backend in `backend_name`."""

    # Whether runs are much cheaper together. Every split then has its own search, and runs blend.
    is_batched: ClassVar[bool]

    def __init__(self, context: RunContext) -> None:
        self.context = context
        self.model_class = get_model_class(context.experiment.network)
        self.network = parse_model_config(context.experiment.network)

    @classmethod
    @abstractmethod
    def get_batch_key(cls, experiment: ExperimentConfig) -> Hashable:
        """Return a key that is equal for the experiments that should train together."""

    @classmethod
    @abstractmethod
    def validate_trial(cls, model_class: type[Model], trial: TrialConfig) -> None:
        """Raise a ValueError if `trial` cannot train this model."""

    @abstractmethod
    def estimate_memory_bytes(self) -> int:
        """Return an upper estimate of `train_runs`' memory, which limits the number of workers."""

    @abstractmethod
    def train_runs(
        self, trials: Sequence[TrialConfig], keep_models: bool = False
    ) -> Iterator[TrainingOutput]:
        """Yield an output per trial, in order. All train on the same rows and batches."""


def get_backend_class(network: dict[str, Any]) -> type[TrainingBackend]:
    """Return the backend of the model that the settings `network` name."""
    name = get_model_class(network).backend_name
    backend_class: type[TrainingBackend] = load_plugin(BACKENDS, name, "Backend")
    return backend_class


def create_backend(context: RunContext) -> TrainingBackend:
    """Return the backend that trains the context's model on its split."""
    return get_backend_class(context.experiment.network)(context)
