"""Runs a frozen encoder on batches without padding.

Texts of one exact length share a batch. Each core takes whole batches.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
lazy import joblib

from pipeline.common.hardware import use_single_thread
from pipeline.common.progress import track_progress
from pipeline.data.token_sequences import TokenSequences
from pipeline.features.encoder.fast_layers import CPU_BATCH_TOKENS
from pipeline.features.encoder.tokenization import EncoderTokenizer

GPU_BATCH_TOKENS = 32_768
TOKENIZATION_CHUNK_SIZE = 20_000  # texts


class EncodedBatch(NamedTuple):
    """Some texts' results."""

    indices: Sequence[int]  # among the texts to encode
    vectors: Sequence[ndarray]
    is_truncated: Sequence[bool]


class BatchEncoder(EncoderTokenizer):
    """An encoder for inference on `device`."""

    device: torch.device

    @abstractmethod
    def embed_batch(self, token_ids: Tensor) -> Tensor:
        """Return float32 vectors (text, dimension) from `token_ids` (text, position)."""

    @abstractmethod
    def compute_hidden_states(self, token_ids: Tensor, depths: Sequence[float]) -> Tensor:
        """Return float32 states (text, position, dimension) of some layers, side by side.

        Each of `depths` selects a layer, as a share of the layer count.
        """

    def encode_batches(self, texts: Sequence[str], show_progress: bool) -> Iterator[EncodedBatch]:
        """Yield the sentence vectors of `texts`, in any order."""
        for start in range(0, len(texts), TOKENIZATION_CHUNK_SIZE):
            chunk = texts[start : start + TOKENIZATION_CHUNK_SIZE]
            tokens, is_truncated = self.tokenize(chunk)
            title = f"encoding texts {start + 1:,} to {start + len(chunk):,} of {len(texts):,}"
            batches = self.run_batches(tokens, self.embed_batch, title if show_progress else None)
            for indices, vectors in batches:
                yield EncodedBatch(
                    (start + indices).tolist(), list(vectors), is_truncated[indices].tolist()
                )

    def run_batches(
        self, tokens: TokenSequences, compute: Callable[[Tensor], Tensor], title: str | None
    ) -> Iterator[tuple[ndarray, ndarray]]:
        """Yield each batch's text indices and `compute(ids)`. `title` labels the progress."""
        batches = self._group_by_length(tokens.lengths)
        results = self._map_batches(partial(self._run_batch, tokens, compute), batches)
        if title:
            results = track_progress(results, len(batches), f"{title}, batch")
        for result, indices in zip(results, batches, strict=True):
            yield indices, result

    def _map_batches(
        self, run: Callable[[ndarray], ndarray], batches: list[ndarray]
    ) -> Iterator[ndarray]:
        if sum(map(len, batches)) == 1:  # torch's own threads share a single text
            yield run(batches[0])
            return
        thread_count = joblib.cpu_count() if self.device.type == "cpu" else 1
        with use_single_thread(), ThreadPoolExecutor(thread_count) as pool:
            try:
                yield from pool.map(run, batches, buffersize=4 * thread_count)
            finally:
                pool.shutdown(cancel_futures=True)

    def _group_by_length(self, lengths: ndarray) -> list[ndarray]:
        """Return batches of text indices, each of one length and within the token budget."""
        token_budget = CPU_BATCH_TOKENS if self.device.type == "cpu" else GPU_BATCH_TOKENS
        order = np.argsort(-lengths, kind="stable")
        batches = []
        for indices in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
            batch_count = math.ceil(lengths[indices].sum() / token_budget)
            batches += np.array_split(indices, min(max(batch_count, 1), len(indices)))
        return batches

    def _run_batch(
        self, tokens: TokenSequences, compute: Callable[[Tensor], Tensor], indices: ndarray
    ) -> ndarray:
        length = tokens.offsets[indices[0] + 1] - tokens.offsets[indices[0]]
        token_ids = tokens.tokens[tokens.offsets[indices, None] + np.arange(length)]
        with torch.inference_mode():
            return compute(torch.as_tensor(token_ids, device=self.device).long()).cpu().numpy()


def select_layers(depths: Sequence[float], layer_count: int) -> list[int]:
    """Return the distinct layer numbers, from 1, at these shares of `layer_count`."""
    return sorted({max(1, round(depth * layer_count)) for depth in depths})
