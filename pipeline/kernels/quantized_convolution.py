"""`convolution.convolve_and_pool` with its matrix product in int8, for processors with AVX2.

A response has a rounding error of about 0.2% of the product of its vectors' norms, so a near tie
may go to the second best window. The gradients are those of the selected windows, in float32.
"""

import numpy as np
from numpy import ndarray

from pipeline.kernels.compilation import inline_kernel, kernel
from pipeline.kernels.convolution import CHUNK_SIZE, TILE, find_max_window
from pipeline.kernels.simd import (
    allocate_aligned,
    cast,
    dot_pairs,
    fma,
    load,
    multiply_high,
    reduce_max,
    reduce_sum,
    round_to_nearest,
    select_if_greater,
    splat,
    store,
)

MAX_TEXT_LENGTH = 30_000  # a window's offset is an int16
# No dot product of two vectors of this norm overflows an int16. Partial sums may, and wrap back.
MAX_NORM = 176
# Also the offset that makes the weights unsigned. 2 × 180 × 90 fits the instruction's int16.
MAX_VALUE = 90
MAX_NORM_RATIO = 20  # of the longest word vector to the median, beyond which the error would grow
BLOCK_SIZE = 32  # filters per pass, whose responses stay in the L2 cache
LANE_COUNT = 16  # float32 lanes; CHUNK_SIZE is a multiple


@kernel
def _compute_quantization_steps(vectors: ndarray) -> ndarray:
    """Return each row's smallest step that keeps it within MAX_NORM and MAX_VALUE."""
    steps = np.empty(vectors.shape[1], np.float32)
    for row in range(len(steps)):
        squares = max_squares = splat(0, LANE_COUNT)
        for chunk in range(len(vectors)):
            for start in range(0, CHUNK_SIZE, LANE_COUNT):
                values = load(vectors, (chunk, row, start), LANE_COUNT, LANE_COUNT)
                values = values * values
                squares = squares + values
                max_squares = select_if_greater(values, max_squares, values, max_squares)
        bounds = reduce_sum(squares) / MAX_NORM**2, reduce_max(max_squares) / MAX_VALUE**2
        steps[row] = np.sqrt(max(*bounds, 1e-30))
    return steps


@inline_kernel
def _quantize_row(vectors: ndarray, row: int, step: float, offset: int, output: ndarray) -> int:
    """Write round(vector / `step`) + `offset` to the bytes `output`. Return the rounded sum."""
    total = splat(0, LANE_COUNT)
    for chunk in range(len(vectors)):
        for start in range(0, CHUNK_SIZE, LANE_COUNT):
            values = load(vectors, (chunk, row, start), LANE_COUNT, LANE_COUNT)
            values = round_to_nearest(values * (np.float32(1) / step))
            total = total + values
            integers = cast(cast(values + offset, np.int32), np.int8)
            store(output, (chunk * CHUNK_SIZE + start,), LANE_COUNT, integers)
    return int(reduce_sum(total))


@kernel
def _quantize_words(vectors: ndarray, pair_count: int) -> tuple[ndarray, ndarray, ndarray]:
    """Return the words' byte pairs (word, pair), their offsets and their steps (word).

    Each pair is stored twice in a uint32, which one load broadcasts. An offset cancels that of the
    weights in a dot product.
    """
    steps = _compute_quantization_steps(vectors)
    pairs = np.empty((len(steps), pair_count), np.uint32)
    offsets = np.empty(len(steps), np.int16)
    row_pairs = np.empty(len(vectors) * CHUNK_SIZE // 2, np.uint16)
    row_bytes = row_pairs.view(np.int8)
    for word in range(len(steps)):
        offsets[word] = -MAX_VALUE * _quantize_row(vectors, word, steps[word], 0, row_bytes)
        for pair in range(np.uint64(pair_count)):
            pairs[word, pair] = np.uint32(row_pairs[pair]) * np.uint32(0x10001)
    return pairs, offsets, steps


@kernel
def _quantize_filters(
    tap_vectors: ndarray, steps: ndarray, rows: ndarray, panels: ndarray
) -> ndarray:
    """Write the byte pairs of `rows` (tap, filter) to `panels` (tap, pair, filter).

    A filter's taps share a step, so that their responses can be added. Return those steps.
    """
    row_pairs = np.empty(len(tap_vectors) * CHUNK_SIZE // 2, np.int16)
    row_bytes = row_pairs.view(np.int8)
    filter_steps = np.zeros(rows.shape[1], np.float32)
    for lane in range(np.uint64(rows.shape[1])):
        for tap in range(len(rows)):
            filter_steps[lane] = max(filter_steps[lane], steps[rows[tap, lane]])
        for tap in range(len(rows)):
            _quantize_row(tap_vectors, rows[tap, lane], filter_steps[lane], MAX_VALUE, row_bytes)
            for pair in range(np.uint64(panels.shape[1])):
                panels[tap, pair, lane] = row_pairs[pair]
    return filter_steps


@inline_kernel
def _compute_responses(
    pairs: ndarray,
    offsets: ndarray,
    factors: ndarray,
    panels: ndarray,
    width: int,
    responses: ndarray,
) -> None:
    """Set `responses` (tap, word, filter) to the matrix product, times `factors` (word) / 2¹⁶."""
    for word in range(np.uint64(0), np.uint64(len(pairs)), np.uint64(TILE)):
        tile = pairs[word:]
        for tap in range(width):
            a = splat(offsets[word], BLOCK_SIZE)
            b = splat(offsets[word + 1], BLOCK_SIZE)
            c = splat(offsets[word + 2], BLOCK_SIZE)
            d = splat(offsets[word + 3], BLOCK_SIZE)
            e = splat(offsets[word + 4], BLOCK_SIZE)
            f = splat(offsets[word + 5], BLOCK_SIZE)
            for pair in range(np.uint64(pairs.shape[1])):
                weights = load(panels, (tap, pair, 0), BLOCK_SIZE, BLOCK_SIZE)
                a = a + dot_pairs(weights, tile[0, pair])
                b = b + dot_pairs(weights, tile[1, pair])
                c = c + dot_pairs(weights, tile[2, pair])
                d = d + dot_pairs(weights, tile[3, pair])
                e = e + dot_pairs(weights, tile[4, pair])
                f = f + dot_pairs(weights, tile[5, pair])
            store(responses, (tap, word, 0), BLOCK_SIZE, multiply_high(a, factors[word]))
            store(responses, (tap, word + 1, 0), BLOCK_SIZE, multiply_high(b, factors[word + 1]))
            store(responses, (tap, word + 2, 0), BLOCK_SIZE, multiply_high(c, factors[word + 2]))
            store(responses, (tap, word + 3, 0), BLOCK_SIZE, multiply_high(d, factors[word + 3]))
            store(responses, (tap, word + 4, 0), BLOCK_SIZE, multiply_high(e, factors[word + 4]))
            store(responses, (tap, word + 5, 0), BLOCK_SIZE, multiply_high(f, factors[word + 5]))


@kernel
def convolve_and_pool(
    vectors: ndarray,
    slots: ndarray,
    starts: ndarray,
    ends: ndarray,
    tap_vectors: ndarray,
    taps_shape: tuple[int, int, int],
    bias: ndarray,
    widths: ndarray,
    dropout_mask: ndarray,
) -> tuple[ndarray, ndarray]:
    """Approximate `convolution.convolve_and_pool`.

    `tap_vectors` are the flattened taps of `taps_shape`, from `gather_vectors`.
    """
    tap_count, filter_count, dimension_count = taps_shape
    pair_count = (dimension_count + 1) // 2
    pairs, offsets, word_steps = _quantize_words(vectors, pair_count)
    tap_steps = _compute_quantization_steps(tap_vectors)
    tap_rows = np.arange(tap_count * filter_count).reshape(tap_count, filter_count)
    features = allocate_aligned((len(starts), len(bias)))
    argmax_windows = allocate_aligned((len(starts), len(bias)))
    panels = allocate_aligned((widths.max(), pair_count, BLOCK_SIZE // 2)).view(np.int16)
    responses = allocate_aligned((widths.max(), len(pairs), BLOCK_SIZE // 2)).view(np.int16)
    zeros = splat(np.int16(0), BLOCK_SIZE)
    first_tap = 0
    for width_index, width in enumerate(widths):
        # One unit for all words, in which the sum of `width` responses cannot overflow.
        factor_per_step = 65_534 // max(width, 2) / word_steps.max()
        factors = (word_steps * factor_per_step).astype(np.int16)
        for first_filter in range(0, filter_count, BLOCK_SIZE):
            rows = tap_rows[first_tap : first_tap + width, first_filter : first_filter + BLOCK_SIZE]
            filter_steps = _quantize_filters(tap_vectors, tap_steps, rows, panels)
            _compute_responses(pairs, offsets, factors, panels, width, responses)
            column = width_index * filter_count + first_filter
            count = rows.shape[1]
            units = load(filter_steps, (0,), count, BLOCK_SIZE) * (65_536 / factor_per_step)
            biases = load(bias, (column,), count, BLOCK_SIZE)
            for text in range(len(starts)):
                maxima, windows = find_max_window(
                    responses, slots, starts[text], ends[text], width, zeros, -32_768
                )
                activations = fma(cast(maxima, np.float32), units, biases)
                mask = load(dropout_mask, (text, column), count, BLOCK_SIZE)
                mask = mask * np.float32(ends[text] > starts[text])
                pooled = select_if_greater(activations, 0, activations, 0) * mask
                store(features, (text, column), count, pooled)
                store(argmax_windows, (text, column), count, cast(windows, np.float32))
        first_tap += width
    return features, argmax_windows


def has_similar_norms(table: ndarray) -> bool:
    """Return whether the words' vectors (word, dimension) can share the responses' unit."""
    norms = np.linalg.norm(table, axis=1)
    return bool(norms.any() and norms.max() <= MAX_NORM_RATIO * np.median(norms[norms > 0]))
