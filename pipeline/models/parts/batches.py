"""Batches of token ids: packed for the CPU kernels, or padded."""

from typing import NamedTuple, override

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pipeline.data.token_sequences import TokenSequences
from pipeline.kernels.packing import pack_batch
from pipeline.training.classifier import Batcher


class PackedBatch(NamedTuple):
    words: ndarray  # the distinct token ids, ascending
    slots: ndarray  # each token's index in `words`; len(words) in the gaps between texts
    starts: ndarray  # (text), in `slots`
    ends: ndarray
    counts: ndarray  # each token's count, for bags of words; else empty


class PaddedBatch(NamedTuple):
    tokens: Tensor  # (text, position); arbitrary beyond a text's length
    lengths: Tensor  # (text)


class PackingBatcher(Batcher):
    """Concatenates a batch's texts, with `gap` padding slots around each."""

    is_padded = False

    def __init__(self, texts: TokenSequences, vocabulary_size: int, gap: int) -> None:
        self.texts = texts
        self.gap = gap
        self.lengths = texts.lengths
        self._slot_by_token = np.zeros(vocabulary_size, np.int32)  # the kernel's scratch space

    @override
    def __call__(self, rows: ndarray, device_rows: Tensor) -> PackedBatch:
        return PackedBatch(*pack_batch(*self.texts, rows, self.gap, self._slot_by_token))


class PaddingBatcher(Batcher):
    """Pads texts to the batch's longest, from a copy of all texts that stays on the device."""

    def __init__(self, texts: TokenSequences, device: torch.device) -> None:
        self.lengths = texts.lengths  # on the host, so that a batch's shape needs no transfer
        self.tokens = torch.tensor(np.append(texts.tokens, 0), device=device)
        self.offsets = torch.tensor(texts.offsets, device=device)

    @override
    def __call__(self, rows: ndarray, device_rows: Tensor) -> PaddedBatch:
        starts = self.offsets[device_rows]
        positions = torch.arange(max(1, self.lengths[rows].max()), device=starts.device)
        indices = (starts[:, None] + positions).clamp(max=len(self.tokens) - 1)
        return PaddedBatch(self.tokens[indices], self.offsets[device_rows + 1] - starts)


def create_sparse_gradient(token_ids: ndarray, gradient_rows: ndarray, shape: torch.Size) -> Tensor:
    """Return the gradient of an embedding table of `shape`, non-zero only at `token_ids`."""
    indices = torch.from_numpy(token_ids[None])
    values = torch.from_numpy(gradient_rows)
    return torch.sparse_coo_tensor(
        indices, values, shape, is_coalesced=True, check_invariants=False
    )
