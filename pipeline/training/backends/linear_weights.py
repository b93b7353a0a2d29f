"""The weights of many linear heads, as the columns of one matrix."""

import math
from collections.abc import Sequence
from typing import override

import numpy as np
import torch
from numpy import ndarray
from scipy.sparse import csr_matrix
from torch import Tensor

from pipeline.inference.linear_model import LinearInputs
from pipeline.kernels import batched_linear
from pipeline.kernels.simd import NARROW_LANE_COUNT, allocate_zeros, convert_to_kernel_arrays

MAX_CHUNK_ROWS = 512  # scored at a time


class BatchedLinearWeights:
    """The implementation in plain PyTorch, for any device. All weights start at zero."""

    def __init__(
        self,
        inputs: LinearInputs,
        encoder_weights: Sequence[float],
        class_count: int,
        device: torch.device,
    ) -> None:
        """A head per value of `encoder_weights`, which is its factor on the dense inputs.

        The factor is part of the weights: its square scales their steps, so heads share the inputs.
        """
        self.inputs = inputs
        self.encoder_weights = np.array(encoder_weights, np.float32)
        self.head_count = len(encoder_weights)
        self.class_count = class_count
        self.device = device
        self.encoder_features = slice(-inputs.dense.shape[1], -1)  # the last one is the bias
        self._allocate_weights()

    def _allocate_weights(self) -> None:
        shape = self.inputs.feature_count, self.head_count, self.class_count
        self.matrix = torch.zeros(shape, device=self.device)
        self._previous_rows = np.zeros(0, np.int64)
        self._dense_rates = torch.tensor(self.encoder_weights**2, device=self.device)[:, None]

    def set_bias_weights(self, values: ndarray) -> None:
        """Give every head these weights (class) on the last feature."""
        self.matrix[-1] = torch.as_tensor(values, device=self.device)

    def gather_inputs(self, rows: ndarray) -> tuple[Tensor, Tensor]:
        """Return the indices of the features that `rows` have, and values (row, such feature)."""
        sparse = self.inputs.sparse[rows]
        indices, columns = np.unique(sparse.indices, return_inverse=True)
        values = csr_matrix((sparse.data, columns, sparse.indptr), (len(rows), len(indices)))
        indices = np.append(indices, np.arange(sparse.shape[1], self.inputs.feature_count))
        values = np.hstack([values.toarray(), self.inputs.dense[rows]])
        return torch.as_tensor(indices, device=self.device), torch.as_tensor(
            values, device=self.device
        )

    def apply_update_and_compute_logits(
        self, update: Tensor, rows: ndarray, padded_size: int
    ) -> Tensor:
        """Finish the previous call's step, and start the next.

        Args:
            update: (head, row, class). Times the previous call's inputs, it is added to the
                weights.
            rows: The next batch.
            padded_size: The number of rows of the result; those beyond `rows` are 0.

        Returns:
            The logits (head, row, class) of `rows`.
        """
        indices, values = self.gather_inputs(self._previous_rows)
        steps = torch.einsum("rf,hrc->fhc", values, update[:, : len(values)])
        steps[self.encoder_features] *= self._dense_rates
        self.matrix[indices] += steps
        self._previous_rows = rows
        logits = self._compute_chunk_logits(rows, None)
        return torch.nn.functional.pad(logits, (0, 0, 0, padded_size - len(rows)))

    def compute_logits(self, rows: ndarray, head: int | None = None) -> Tensor:
        """Return the logits (head, row, class) of all heads, or of `head` alone."""
        chunks = np.array_split(rows, len(rows) // MAX_CHUNK_ROWS + 1)
        return torch.cat([self._compute_chunk_logits(chunk, head) for chunk in chunks], dim=1)

    def _compute_chunk_logits(self, rows: ndarray, head: int | None) -> Tensor:
        indices, values = self.gather_inputs(rows)
        weights = self.matrix[indices] if head is None else self.matrix[indices, head, None]
        return torch.einsum("rf,fhc->hrc", values, weights)

    def get_head_weights(self, head: int) -> ndarray:
        """Return a copy of one head's weights (feature, class)."""
        return self.matrix[:, head].cpu().numpy().copy()


class KernelLinearWeights(BatchedLinearWeights):
    """The CPU implementation, which touches only the features that a batch has."""

    @override
    def _allocate_weights(self) -> None:
        sparse, dense = self.inputs
        column_count = self.head_count * self.class_count
        # Narrow panels waste fewer lanes, but wide ones are faster per lane.
        narrow_size = math.ceil(column_count / NARROW_LANE_COUNT) * NARROW_LANE_COUNT
        wide_size = (
            math.ceil(column_count / batched_linear.PANEL_LANE_COUNT)
            * batched_linear.PANEL_LANE_COUNT
        )
        lane_count = (
            NARROW_LANE_COUNT if narrow_size < 0.7 * wide_size else batched_linear.PANEL_LANE_COUNT
        )
        self.sparse = convert_to_kernel_arrays(sparse)
        self.dense = np.pad(dense, [(0, 0), (0, -dense.shape[1] % batched_linear.TILE)])
        panel_count = math.ceil(column_count / lane_count)
        shape = panel_count, sparse.shape[1] + self.dense.shape[1], lane_count
        self.table = allocate_zeros(shape)
        rates = np.ones((panel_count, 2, lane_count), np.float32)
        rates[:, 1].flat[:column_count] = np.repeat(self.encoder_weights**2, self.class_count)
        self._kernel_state = self.table, self.dense, rates, self.inputs.feature_count - 1
        self._empty_batch = self._batch = self._create_batch(np.zeros(0, np.int64))

    @override
    def set_bias_weights(self, values: ndarray) -> None:
        panels, lanes = np.divmod(
            np.arange(self.head_count * self.class_count), self.table.shape[2]
        )
        self.table[panels, self.inputs.feature_count - 1, lanes] = np.tile(values, self.head_count)

    def _create_batch(self, rows: ndarray) -> tuple[ndarray, batched_linear.Entries]:
        rows = rows.view(np.uint64)
        sparse_count = self.inputs.sparse.shape[1]
        return rows, batched_linear.group_entries_by_feature(self.sparse, rows, sparse_count)

    @override
    def apply_update_and_compute_logits(
        self, update: Tensor, rows: ndarray, padded_size: int
    ) -> Tensor:
        logits = np.zeros((self.head_count, padded_size, self.class_count), np.float32)
        previous_batch = self._batch
        self._batch = self._create_batch(rows)
        update_array = update.contiguous().numpy()
        batched_linear.apply_update_and_compute_logits(
            *self._kernel_state, *previous_batch, update_array, *self._batch, logits, 0
        )
        return torch.from_numpy(logits)

    @override
    def _compute_chunk_logits(self, rows: ndarray, head: int | None) -> Tensor:
        head_count = self.head_count if head is None else 1
        logits = np.empty((head_count, len(rows), self.class_count), np.float32)
        batch = self._create_batch(rows)
        batched_linear.apply_update_and_compute_logits(
            *self._kernel_state, *self._empty_batch, logits, *batch, logits, head or 0
        )
        return torch.from_numpy(logits)

    @override
    def get_head_weights(self, head: int) -> ndarray:
        columns = head * self.class_count + np.arange(self.class_count)
        panels, lanes = np.divmod(columns, self.table.shape[2])
        return np.ascontiguousarray(self.table[panels, : self.inputs.feature_count, lanes].T)
