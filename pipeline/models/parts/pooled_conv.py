"""Wide convolution, ReLU and max over time, as one operator."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional

from pipeline.kernels import convolution, quantized_convolution
from pipeline.models.parts.batches import PackedBatch, PaddedBatch, create_sparse_gradient


def compute_pooled_convolution(
    batch: PackedBatch | PaddedBatch,
    table: Tensor,
    taps: Tensor,
    bias: Tensor,
    widths: ndarray,
    dropout_mask: Tensor,
    is_quantized: bool = False,
) -> Tensor:
    """Return features (text, width × filter), multiplied by `dropout_mask` of that shape.

    Every window that holds a real token counts and no other, so a text's features never depend on
    its batch. A text with no tokens has all features zero.

    Args:
        batch: The texts, as rows of `table`.
        table: The word vectors (word, dimension).
        taps: The filters (sum of widths, filter, dimension).
        bias: One per feature.
        widths: The window sizes, in tokens.
        dropout_mask: 0, or the factor on a kept feature.
        is_quantized: Whether a packed batch is multiplied in int8, which needs AVX2.
    """
    if isinstance(batch, PaddedBatch):
        return _convolve_padded(batch, table, taps, bias, widths.tolist()) * dropout_mask
    constants = batch, widths, dropout_mask.numpy()
    features: Tensor = _PackedConvolution.apply(table, taps, bias, constants, is_quantized)
    return features


def _convolve_padded(
    batch: PaddedBatch, table: Tensor, taps: Tensor, bias: Tensor, widths: list[int]
) -> Tensor:
    """Compute the features with `conv1d` and masks, on any device."""
    max_length = batch.tokens.shape[1]
    lengths = batch.lengths[:, None]
    positions = torch.arange(max_length + max(widths), device=table.device)
    is_real = positions[:max_length] < lengths
    vectors = (functional.embedding(batch.tokens, table) * is_real[..., None]).transpose(1, 2)
    features = []
    groups = zip(widths, taps.split(widths), bias.chunk(len(widths)), strict=True)
    for width, width_taps, width_bias in groups:
        weight = width_taps.permute(1, 2, 0).clone(memory_format=torch.contiguous_format)
        windows = functional.conv1d(vectors, weight, width_bias, padding=width - 1)
        has_token = (positions[: windows.shape[2]] < lengths + width - 1) & (lengths > 0)
        features.append((windows * has_token[:, None]).max(dim=2).values.relu())
    return torch.cat(features, dim=1)


class _PackedConvolution(torch.autograd.Function):
    """The same function in the CPU kernels."""

    @staticmethod
    def forward(
        ctx: Any,
        table: Tensor,
        taps: Tensor,
        bias: Tensor,
        constants: tuple[PackedBatch, ndarray, ndarray],
        is_quantized: bool,
    ) -> Tensor:
        batch, widths, mask = constants
        weights = taps.detach().numpy()
        offsets = bias.detach().numpy()
        vectors = convolution.gather_vectors(table.detach().numpy(), batch.words)
        texts = vectors, batch.slots, batch.starts, batch.ends
        max_length = (batch.ends - batch.starts).max()
        is_quantized = is_quantized and max_length <= quantized_convolution.MAX_TEXT_LENGTH
        if is_quantized or ctx.needs_input_grad[0]:
            flat_weights = weights.reshape(-1, table.shape[1])
            ctx.tap_vectors = convolution.gather_vectors(flat_weights, np.arange(len(flat_weights)))
        if is_quantized:
            features, max_positions = quantized_convolution.convolve_and_pool(
                *texts, ctx.tap_vectors, weights.shape, offsets, widths, mask
            )
        else:
            features, max_positions = convolution.convolve_and_pool(
                *texts, weights, offsets, widths, mask
            )
        ctx.saved = constants, table.shape, weights.shape, vectors, features, max_positions
        return torch.from_numpy(features)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None, None]:
        (batch, widths, mask), table_shape, taps_shape, vectors, features, max_positions = ctx.saved
        feature_gradient = upstream.contiguous().numpy()
        responses, bias_gradient = convolution.compute_response_gradients(
            feature_gradient, features, mask, max_positions, batch.slots, batch.starts, widths
        )
        size = table_shape[1]
        taps_gradient = convolution.multiply_sparse(responses, vectors, size).reshape(taps_shape)
        table_gradient = None
        if ctx.needs_input_grad[0]:
            responses_by_word = convolution.transpose_sparse(responses, len(batch.words))
            gradient_rows = convolution.multiply_sparse(responses_by_word, ctx.tap_vectors, size)
            table_gradient = create_sparse_gradient(batch.words, gradient_rows, table_shape)
        return (
            table_gradient,
            torch.from_numpy(taps_gradient),
            torch.from_numpy(bias_gradient),
            None,
            None,
        )
