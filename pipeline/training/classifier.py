"""The base of neural networks, which the sequential backend trains."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self, override

import numpy as np
import torch
from numpy import ndarray
from numpy.random import Generator
from torch import Tensor, nn

from pipeline.inference.model import Model
from pipeline.training.config import TrainingConfig
from pipeline.training.context import RunContext
from pipeline.training.optimisers import Optimiser, TorchOptimiser

MAX_CHUNK_ROWS = 4096  # scored at a time, to bound memory


class Output(NamedTuple):
    """What `forward` returns."""

    scores: Tensor  # (text, class)
    features: Tensor | None  # (text, feature): the output layer's input


class Batcher:
    """Turns row indices, given on the host and on the device, into what `forward` takes."""

    lengths: ndarray  # of every text, in tokens
    is_padded = True  # whether each text of a batch costs as much as its longest

    def __call__(self, rows: ndarray, device_rows: Tensor) -> Any:
        raise NotImplementedError


class Classifier(Model, nn.Module):
    """A model that is trained one run at a time. `self.training` says when to apply dropout."""

    backend_name = "sequential"
    is_cpu_only: ClassVar[bool] = False
    max_chunk_tokens: ClassVar[int] = 100_000  # scored at a time, to bound memory
    feature_count: int | None = None  # the size of the output layer's input
    dropout_rng: Generator  # for a model that draws its own masks; the trainer also seeds torch

    @classmethod
    def validate_training_config(cls, settings: TrainingConfig) -> None:
        """Raise a ValueError for training settings that this model cannot follow."""

    @classmethod
    def start(cls, network: Any, context: RunContext) -> Self:
        """Return an untrained model, which may learn a vocabulary from `context.train_rows`."""
        raise NotImplementedError

    @classmethod
    def estimate_memory_bytes(cls, context: RunContext) -> int:
        """Return an upper estimate of a run's memory, which limits the number of workers."""
        metadata = context.dataset.metadata
        token_count = round(metadata.row_count * metadata.mean_tokens)
        return 40 * token_count + 16 * metadata.vocabulary_size * max(300, context.class_count)

    def batcher(self, features: Any) -> Batcher:
        """Return the batcher for `features`, as `featurise` returned them."""
        raise NotImplementedError

    def forward(self, batch: Any) -> Output:
        """Return the scores and features of one of the batcher's batches."""
        raise NotImplementedError

    def output_layer(self) -> list[nn.Parameter]:
        """Return the parameters that L2 applies to."""
        raise NotImplementedError

    def optimiser(
        self, l2_by_parameter: dict[nn.Parameter, float], settings: TrainingConfig, step_count: int
    ) -> Optimiser:
        """Return the optimiser for `step_count` steps of these parameters, the loss's included."""
        return TorchOptimiser(l2_by_parameter, settings)

    def order_epoch_rows(self, shuffled: ndarray, lengths: ndarray, batch_size: int) -> ndarray:
        """Return the `shuffled` rows in the order in which they are cut into batches."""
        return shuffled

    @property
    def precision(self) -> str:
        """The narrowest type that training computes in. Results record it."""
        return "float32"

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @override
    def compute_scores(self, features: Any, rows: ndarray | None = None) -> ndarray:
        batcher = self.batcher(features)
        if rows is None:
            rows = np.arange(len(batcher.lengths))
        indices, scores = zip(*self.generate_score_chunks(batcher, rows), strict=True)
        return np.concatenate(scores)[np.argsort(np.concatenate(indices))]

    @torch.no_grad()
    def generate_score_chunks(
        self, batcher: Batcher, rows: ndarray
    ) -> Iterator[tuple[ndarray, ndarray]]:
        """Yield indices into `rows` with their scores (index, class), in chunks of bounded size."""
        self.eval()
        if len(rows) == 0:
            return
        sizes = np.maximum(batcher.lengths[rows], self.max_chunk_tokens / MAX_CHUNK_ROWS)
        order = np.arange(len(rows))
        if batcher.is_padded:  # texts of similar length share a chunk
            order = np.argsort(batcher.lengths[rows], kind="stable")
        chunk_ids = np.cumsum(sizes[order]) // self.max_chunk_tokens
        if batcher.is_padded:
            chunk_ids += np.log2(sizes[order]).astype(int)
        for indices in np.split(order, np.flatnonzero(np.diff(chunk_ids)) + 1):
            batch = batcher(rows[indices], torch.as_tensor(rows[indices], device=self.device))
            yield indices, self(batch).scores.cpu().numpy()

    @override
    def saved(self) -> tuple[dict[str, ndarray], dict[str, Any]]:
        return {name: value.cpu().numpy() for name, value in self.state_dict().items()}, {}

    def load_arrays(self, arrays: dict[str, ndarray]) -> Self:
        """Load the parameters that `saved` returned, and switch to evaluation mode."""
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return self.eval()
