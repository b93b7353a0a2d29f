"""A frozen linear layer in int16, of which AVX2 multiplies twice as many as of float32.

Each input row and each output's weights are scaled to the norm MAX_NORM and rounded. A result's
error is then about 1e-5 of the product of their norms, and does not depend on the other rows.
"""

import numpy as np
from numpy import ndarray

from pipeline.kernels.compilation import inline_kernel, kernel
from pipeline.kernels.simd import (
    allocate_aligned,
    cast,
    dot_pairs,
    fma,
    load,
    reduce_sum,
    round_to_nearest,
    splat,
    store,
)

MAX_NORM = 32_700  # every value fits an int16, and every dot product an int32
LANE_COUNT = 16  # outputs per panel
TILE = 6  # rows per pass
BLOCK_ROW_COUNT = 16 * TILE  # whose inputs stay in the L2 cache


@inline_kernel
def _quantize_row(values: ndarray, row: int, output: ndarray, output_row: int) -> float:
    """Write `values[row]` divided by its step and rounded to `output`, and return the step."""
    size = values.shape[1]
    squares = splat(0, LANE_COUNT)
    for start in range(0, size, LANE_COUNT):
        part = load(values, (row, start), size - start, LANE_COUNT)
        squares = fma(part, part, squares)
    step = max(np.sqrt(reduce_sum(squares)) / np.float32(MAX_NORM), np.float32(1e-30))
    for start in range(0, size, LANE_COUNT):
        part = load(values, (row, start), size - start, LANE_COUNT) * (np.float32(1) / step)
        integers = cast(cast(round_to_nearest(part), np.int32), np.int16)
        store(output, (output_row, start), output.shape[1] - start, integers)
    return float(step)


@kernel
def pack_weights(weights: ndarray) -> tuple[ndarray, ndarray]:
    """Return `weights` (output, input) as int16 pairs (panel, pair, lane), and steps (output)."""
    panel_count = -(-len(weights) // LANE_COUNT)  # rounded up
    pair_count = (weights.shape[1] + 1) // 2
    panels = allocate_aligned((panel_count, pair_count, LANE_COUNT)).view(np.int32)
    panels[:] = 0
    steps = np.empty(len(weights), np.float32)
    pairs = np.zeros((1, pair_count), np.int32)
    for output in range(len(weights)):
        steps[output] = _quantize_row(weights, output, pairs.view(np.int16), 0)
        for pair in range(pair_count):
            panels[output // LANE_COUNT, pair, output % LANE_COUNT] = pairs[0, pair]
    return panels, steps


@kernel
def apply_linear_layer(
    inputs: ndarray, panels: ndarray, weight_steps: ndarray, bias: ndarray, outputs: ndarray
) -> None:
    """Set `outputs` (row, output) to `inputs` (row, input) times the weights, plus `bias`."""
    pairs = np.zeros((BLOCK_ROW_COUNT, panels.shape[1]), np.int32)
    integers = pairs.view(np.int16)
    steps = np.empty(BLOCK_ROW_COUNT, np.float32)
    totals = np.empty((TILE, LANE_COUNT), np.int32)
    for first_row in range(0, len(inputs), BLOCK_ROW_COUNT):
        row_count = min(BLOCK_ROW_COUNT, len(inputs) - first_row)
        for row in range(row_count):
            steps[row] = _quantize_row(inputs, first_row + row, integers, row)
        for panel in range(len(panels)):
            column = panel * LANE_COUNT
            remaining_count = len(bias) - column
            scales = load(weight_steps, (column,), remaining_count, LANE_COUNT)
            biases = load(bias, (column,), remaining_count, LANE_COUNT)
            for tile in range(0, row_count, TILE):
                _multiply_tile(pairs, np.uint64(tile), panels, panel, totals)
                for offset in range(min(TILE, row_count - tile)):
                    total = cast(load(totals, (offset, 0), LANE_COUNT, LANE_COUNT), np.float32)
                    values = fma(total * steps[tile + offset], scales, biases)
                    store(outputs, (first_row + tile + offset, column), remaining_count, values)


@inline_kernel
def _multiply_tile(pairs: ndarray, row: int, panels: ndarray, panel: int, totals: ndarray) -> None:
    """Set `totals` (row, lane) to the products of TILE rows of `pairs` with one panel."""
    tile = pairs[row:]
    a = b = c = d = e = f = splat(np.int32(0), LANE_COUNT)
    for pair in range(np.uint64(pairs.shape[1])):
        weights = load(panels, (panel, pair, 0), LANE_COUNT, LANE_COUNT)
        a = a + dot_pairs(weights, tile[0, pair])
        b = b + dot_pairs(weights, tile[1, pair])
        c = c + dot_pairs(weights, tile[2, pair])
        d = d + dot_pairs(weights, tile[3, pair])
        e = e + dot_pairs(weights, tile[4, pair])
        f = f + dot_pairs(weights, tile[5, pair])
    store(totals, (0, 0), LANE_COUNT, a)
    store(totals, (1, 0), LANE_COUNT, b)
    store(totals, (2, 0), LANE_COUNT, c)
    store(totals, (3, 0), LANE_COUNT, d)
    store(totals, (4, 0), LANE_COUNT, e)
    store(totals, (5, 0), LANE_COUNT, f)
