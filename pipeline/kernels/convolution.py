"""Convolution, ReLU, max over time and dropout on a packed batch, and their gradients.

`taps[t, f]` is filter f's weight vector at tap t; the widths' taps follow each other.
`slots`, `starts` and `ends` come from `packing.pack_batch`: `slots` index the batch's distinct
words, and slot `len(words)` is the zero padding. A response is the dot product of a word's vector
with a filter's tap. Output columns are the filters of each width in turn.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from pipeline.kernels.compilation import inline_kernel, kernel
from pipeline.kernels.simd import (
    NARROW_LANE_COUNT,
    WIDE_LANE_COUNT,
    CsrArrays,
    allocate_aligned,
    fma,
    load,
    select_if_greater,
    splat,
    store,
)

TILE = 6  # words per pass of the matrix product
CHUNK_SIZE = 64  # dimensions per pass of a sparse product; all words' chunks stay in the L2 cache


@kernel
def gather_vectors(table: ndarray, words: ndarray) -> ndarray:
    """Return `table[words]` in chunks (chunk, word, dimension), followed by zero rows."""
    dimension_count = table.shape[1]
    chunk_count = -(-dimension_count // CHUNK_SIZE)  # rounded up
    padded_word_count = (len(words) // TILE + 1) * TILE
    vectors: ndarray = allocate_aligned((chunk_count, padded_word_count, CHUNK_SIZE))
    for slot in range(len(words)):
        for chunk in range(len(vectors)):
            vector_chunk = load(
                table,
                (words[slot], chunk * CHUNK_SIZE),
                dimension_count - chunk * CHUNK_SIZE,
                CHUNK_SIZE,
            )
            store(vectors, (chunk, slot, 0), CHUNK_SIZE, vector_chunk)
    vectors[:, len(words) :] = 0
    return vectors


@kernel
def _transpose_filters(
    taps: ndarray, first_tap: int, width: int, first_filter: int, panels: ndarray
) -> None:
    """Copy up to WIDE filters, from `first_filter` on, into `panels` (tap, dimension, filter)."""
    filter_count = min(WIDE_LANE_COUNT, taps.shape[1] - first_filter)
    block = np.zeros((WIDE_LANE_COUNT, NARROW_LANE_COUNT), np.float32)
    dimension_count = taps.shape[2]
    for tap in range(width):
        for first_dimension in range(0, dimension_count, NARROW_LANE_COUNT):
            for lane in range(filter_count):
                row = load(
                    taps,
                    (first_tap + tap, first_filter + lane, first_dimension),
                    dimension_count - first_dimension,
                    NARROW_LANE_COUNT,
                )
                store(block, (lane, 0), NARROW_LANE_COUNT, row)
            for k in range(np.uint64(min(NARROW_LANE_COUNT, dimension_count - first_dimension))):
                for lane in range(WIDE_LANE_COUNT):  # a constant count, which the compiler unrolls
                    panels[tap, np.uint64(first_dimension) + k, lane] = block[lane, k]


@kernel
def _compute_responses(vectors: ndarray, panels: ndarray, width: int, responses: ndarray) -> None:
    """Set `responses` (tap, word, filter) to the matrix product of `vectors` and `panels`."""
    dimension_count = panels.shape[1]
    for word in range(0, vectors.shape[1], TILE):
        for tap in range(width):
            a = b = c = d = e = f = splat(0, WIDE_LANE_COUNT)
            for chunk in range(len(vectors)):
                tile = vectors[chunk, word:]
                for k in range(min(CHUNK_SIZE, dimension_count - chunk * CHUNK_SIZE)):
                    weights = load(
                        panels,
                        (tap, chunk * CHUNK_SIZE + k, 0),
                        WIDE_LANE_COUNT,
                        WIDE_LANE_COUNT,
                    )
                    a = fma(weights, tile[0, k], a)
                    b = fma(weights, tile[1, k], b)
                    c = fma(weights, tile[2, k], c)
                    d = fma(weights, tile[3, k], d)
                    e = fma(weights, tile[4, k], e)
                    f = fma(weights, tile[5, k], f)
            store(responses, (tap, word, 0), WIDE_LANE_COUNT, a)
            store(responses, (tap, word + 1, 0), WIDE_LANE_COUNT, b)
            store(responses, (tap, word + 2, 0), WIDE_LANE_COUNT, c)
            store(responses, (tap, word + 3, 0), WIDE_LANE_COUNT, d)
            store(responses, (tap, word + 4, 0), WIDE_LANE_COUNT, e)
            store(responses, (tap, word + 5, 0), WIDE_LANE_COUNT, f)


@inline_kernel
def find_max_window(
    responses: ndarray, slots: ndarray, start: int, end: int, width: int, biases: Any, lowest: float
) -> tuple[Any, Any]:
    """Return vectors of a block of filters' maxima over one text, and of their windows' offsets.

    `biases` is a vector of the type of `responses`, and `lowest` that type's lowest value.
    """
    max_activation = splat(lowest, biases)
    argmax_window = splat(0, biases)
    for window in range(1 - width if end > start else 0, end - start):
        activation = biases
        for tap in range(width):
            slot = slots[np.uint64(start + window + tap)]
            activation = activation + load(responses, (tap, slot, 0), CHUNK_SIZE, biases)
        argmax_window = select_if_greater(activation, max_activation, window, argmax_window)
        max_activation = select_if_greater(activation, max_activation, activation, max_activation)
    return max_activation, argmax_window


@kernel
def convolve_and_pool(
    vectors: ndarray,
    slots: ndarray,
    starts: ndarray,
    ends: ndarray,
    taps: ndarray,
    bias: ndarray,
    widths: ndarray,
    dropout_mask: ndarray,
) -> tuple[ndarray, ndarray]:
    """Convolve each text, and apply max pooling over time, ReLU and dropout.

    Args:
        vectors: The distinct words' vectors, from `gather_vectors`.
        slots: The packed texts, with at least `widths.max() - 1` padding slots around each.
        starts: Each text's start in `slots`.
        ends: Each text's exclusive end in `slots`.
        taps: The filter weights (tap, filter, dimension).
        bias: The filter biases (column).
        widths: The window widths, in tokens.
        dropout_mask: The factors (text, column) that dropout applies.

    Returns:
        The features (text, column), and the offset of each maximum's window from its text's start.
    """
    filter_count = taps.shape[1]
    features = allocate_aligned((len(starts), len(bias)))
    argmax_windows = allocate_aligned((len(starts), len(bias)))
    panels = allocate_aligned((widths.max(), taps.shape[2], WIDE_LANE_COUNT))
    responses = allocate_aligned((widths.max(), vectors.shape[1], WIDE_LANE_COUNT))
    first_tap = 0
    for width_index, width in enumerate(widths):
        for first_filter in range(
            0, filter_count, WIDE_LANE_COUNT
        ):  # a block at a time, to stay in cache
            _transpose_filters(taps, first_tap, width, first_filter, panels)
            _compute_responses(vectors, panels, width, responses)
            column = width_index * filter_count + first_filter
            remaining_count = filter_count - first_filter
            biases = load(bias, (column,), remaining_count, WIDE_LANE_COUNT)
            for text in range(len(starts)):
                max_activation, argmax_window = find_max_window(
                    responses, slots, starts[text], ends[text], width, biases, -np.inf
                )
                pooled = select_if_greater(max_activation, 0, max_activation, 0) * load(
                    dropout_mask, (text, column), remaining_count, WIDE_LANE_COUNT
                )
                store(features, (text, column), remaining_count, pooled)
                store(argmax_windows, (text, column), remaining_count, argmax_window)
        first_tap += width
    return features, argmax_windows


@kernel
def compute_response_gradients(
    feature_gradient: ndarray,
    features: ndarray,
    dropout_mask: ndarray,
    argmax_windows: ndarray,
    slots: ndarray,
    starts: ndarray,
    widths: ndarray,
) -> tuple[CsrArrays, ndarray]:
    """Backpropagate `feature_gradient` (text, column) through `convolve_and_pool`.

    Only the maximum's window has a gradient, and only if ReLU and dropout pass it. Entries are
    written unconditionally and then counted, because a branch would be unpredictable.

    Returns:
        The responses' gradient as a CSR matrix (tap and filter, word), and the bias's (column).
    """
    text_count, column_count = features.shape
    filter_count = column_count // len(widths)
    padding_slot = slots[0]
    active_counts = np.zeros(column_count, np.uint32)
    window_starts = np.empty((column_count, text_count + 1), np.uint32)
    gradients = np.empty((column_count, text_count + 1), np.float32)
    for text in range(text_count):
        start = starts[text]
        for column in range(np.uint64(column_count)):
            index = active_counts[column]
            window_starts[column, index] = start + np.int32(argmax_windows[text, column])
            gradients[column, index] = feature_gradient[text, column] * dropout_mask[text, column]
            active_counts[column] = index + (features[text, column] > 0)

    offsets = np.zeros(widths.sum() * filter_count + 1, np.uint32)
    words = np.empty(len(offsets) * text_count, np.uint32)
    values = np.empty(len(words), np.float32)
    row = 0
    entry_count = np.uint64(0)
    for width_index, width in enumerate(widths):
        for tap in range(width):
            for column in range(
                np.uint64(width_index * filter_count), np.uint64((width_index + 1) * filter_count)
            ):
                for index in range(np.uint64(active_counts[column])):
                    slot = slots[np.uint64(window_starts[column, index] + tap)]
                    words[entry_count] = slot
                    values[entry_count] = gradients[column, index]
                    entry_count += np.uint64(slot != padding_slot)
                row += 1
                offsets[row] = entry_count
    bias_gradient = np.zeros(column_count, np.float32)
    for text in range(text_count):
        for column in range(np.uint64(column_count)):
            is_active = np.float32(features[text, column] > 0)
            bias_gradient[column] += (
                feature_gradient[text, column] * dropout_mask[text, column] * is_active
            )
    return (offsets, words[:entry_count], values[:entry_count]), bias_gradient


@kernel
def transpose_sparse(matrix: CsrArrays, column_count: int) -> CsrArrays:
    """Return the transpose, in CSR form, of a CSR matrix with `column_count` columns."""
    offsets, indices, values = matrix
    cursors = np.zeros(column_count + 2, np.uint32)
    for index in indices:
        cursors[np.uint64(index + 2)] += 1
    cursors = np.cumsum(cursors).astype(np.uint32)
    new_indices = np.empty_like(indices)
    new_values = np.empty_like(values)
    for row in range(len(offsets) - 1):
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            column = np.uint64(indices[entry] + 1)
            cursor = cursors[column]
            new_indices[cursor] = row
            new_values[cursor] = values[entry]
            cursors[column] = cursor + 1
    return cursors[:-1], new_indices, new_values


@kernel
def multiply_sparse(matrix: CsrArrays, vectors: ndarray, dimension_count: int) -> ndarray:
    """Return `matrix` times `vectors`, from `gather_vectors`, as (row, `dimension_count`)."""
    offsets, indices, values = matrix
    result: ndarray = allocate_aligned((len(offsets) - 1, dimension_count))
    for chunk in range(len(vectors)):  # a chunk at a time, to stay in cache
        for row in range(len(result)):
            total = splat(0, CHUNK_SIZE)
            for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                vector = load(vectors, (chunk, indices[entry], 0), CHUNK_SIZE, CHUNK_SIZE)
                total = fma(vector, values[entry], total)
            store(
                result,
                (row, chunk * CHUNK_SIZE),
                dimension_count - chunk * CHUNK_SIZE,
                total,
            )
    return result
