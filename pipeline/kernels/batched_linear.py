"""Logits and SGD steps of many linear heads at once.

The heads' classes are concatenated as columns and split into panels: `table[panel, feature, lane]`.
Sparse features come first, then dense ones. No operation combines lanes, so a head's results do not
depend on its position.
"""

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
    prefetch,
    splat,
    store,
)

PANEL_LANE_COUNT = 64  # so that a sparse entry has enough work; a dense product takes it in parts
TILE = 4  # rows per pass of a dense product; dense features are padded to a multiple of it
BLOCK_ROW_COUNT = 64  # rows whose updates fit the L1 cache
PREFETCH_DISTANCE = 16  # in features
# A batch's sparse entries by feature: the features that occur, the offsets of their entries, and
# each entry's row index within the batch and its value.
Entries = tuple[ndarray, ndarray, ndarray, ndarray]
ONE = np.uint64(1)  # keeps index arithmetic unsigned


@kernel
def group_entries_by_feature(sparse: CsrArrays, rows: ndarray, feature_count: int) -> Entries:
    """Return the entries of `rows` grouped by feature, so that each weight row is loaded once."""
    offsets, indices, values = sparse
    cursors = np.zeros(feature_count, np.uint32)
    for row in rows:
        for entry in range(offsets[row], offsets[row + ONE]):
            cursors[indices[entry]] += 1
    used_features = np.empty(feature_count + 1, np.uint32)
    starts = np.empty(feature_count + 1, np.uint64)
    used_count = entry_count = np.uint64(0)
    for feature in range(np.uint64(feature_count)):
        used_features[used_count] = feature
        starts[used_count] = entry_count
        feature_entry_count = np.uint64(cursors[feature])
        cursors[feature] = entry_count
        entry_count = entry_count + feature_entry_count
        used_count = used_count + np.uint64(feature_entry_count > 0)
    starts[used_count] = entry_count
    batch_indices = np.empty(entry_count, np.uint32)
    grouped_values = np.empty(entry_count, np.float32)
    for batch_index, row in enumerate(rows):
        for entry in range(offsets[row], offsets[row + ONE]):
            cursor = cursors[indices[entry]]
            batch_indices[cursor] = batch_index
            grouped_values[cursor] = values[entry]
            cursors[indices[entry]] = cursor + 1
    return used_features[:used_count], starts[: used_count + ONE], batch_indices, grouped_values


@inline_kernel
def _prefetch_weights(panel: ndarray, features: ndarray, feature_index: int, lanes: int) -> None:
    prefetch_feature = features[
        np.uint64(min(feature_index + PREFETCH_DISTANCE, len(features) - 1))
    ]
    for lane in range(0, lanes, NARROW_LANE_COUNT):
        prefetch(panel, (prefetch_feature, lane))


@inline_kernel
def _update_dense_weights(
    panel: ndarray,
    dense: ndarray,
    rates: ndarray,
    bias_feature: int,
    rows: ndarray,
    updates: ndarray,
    lanes: int,
) -> None:
    """Add the transposed dense inputs of `rows` times `updates` (row, lane) to `panel`.

    `rates` (2, lane) are factors on that product: for `bias_feature`, and for those before it.
    """
    first_dense_feature = len(panel) - dense.shape[1]
    for block_start in range(0, len(rows), BLOCK_ROW_COUNT):
        block_end = min(block_start + BLOCK_ROW_COUNT, len(rows))
        for k in range(np.uint64(0), np.uint64(dense.shape[1]), np.uint64(TILE)):
            for lane in range(0, panel.shape[1], lanes):
                a = b = c = d = splat(0, lanes)
                for batch_index in range(np.uint64(block_start), np.uint64(block_end)):
                    update = load(updates, (batch_index, lane), lanes, lanes)
                    row = rows[batch_index]
                    a = fma(update, dense[row, k], a)
                    b = fma(update, dense[row, k + np.uint64(1)], b)
                    c = fma(update, dense[row, k + np.uint64(2)], c)
                    d = fma(update, dense[row, k + np.uint64(3)], d)
                for feature, total in enumerate((a, b, c, d), first_dense_feature + np.int64(k)):
                    rate = load(rates, (np.int64(feature < bias_feature), lane), lanes, lanes)
                    weights = load(panel, (feature, lane), lanes, lanes)
                    store(panel, (feature, lane), lanes, fma(total, rate, weights))


@inline_kernel
def _update_sparse_weights(panel: ndarray, entries: Entries, updates: ndarray, lanes: int) -> None:
    """Add the transposed sparse inputs times `updates` (row, lane) to `panel`."""
    features, offsets, batch_indices, values = entries
    for feature_index, feature in enumerate(features):
        _prefetch_weights(panel, features, feature_index, lanes)
        total = load(panel, (feature, 0), lanes, lanes)
        for entry in range(offsets[feature_index], offsets[feature_index + 1]):
            total = fma(
                load(updates, (batch_indices[entry], 0), lanes, lanes), values[entry], total
            )
        store(panel, (feature, 0), lanes, total)


@inline_kernel
def _compute_dense_logits(
    panel: ndarray, dense: ndarray, rows: ndarray, logits: ndarray, lanes: int
) -> None:
    """Set `logits` (row, lane) to the dense inputs of `rows` times `panel` (feature, lane)."""
    first_dense_feature = len(panel) - dense.shape[1]
    last_index = len(rows) - 1
    for tile_start in range(0, len(rows), TILE):
        w = dense[rows[tile_start]]
        x = dense[rows[min(tile_start + 1, last_index)]]
        y = dense[rows[min(tile_start + 2, last_index)]]
        z = dense[rows[min(tile_start + 3, last_index)]]
        for lane in range(0, panel.shape[1], lanes):
            a = b = c = d = splat(0, lanes)
            for k in range(np.uint64(dense.shape[1])):
                weights = load(panel, (np.uint64(first_dense_feature) + k, lane), lanes, lanes)
                a = fma(weights, w[k], a)
                b = fma(weights, x[k], b)
                c = fma(weights, y[k], c)
                d = fma(weights, z[k], d)
            for batch_index, total in enumerate((a, b, c, d), tile_start):
                if batch_index <= last_index:
                    store(logits, (batch_index, lane), lanes, total)


@inline_kernel
def _add_sparse_logits(panel: ndarray, entries: Entries, logits: ndarray, lanes: int) -> None:
    """Add the sparse inputs times `panel` (feature, lane) to `logits` (row, lane)."""
    features, offsets, batch_indices, values = entries
    for feature_index, feature in enumerate(features):
        _prefetch_weights(panel, features, feature_index, lanes)
        weights = load(panel, (feature, 0), lanes, lanes)
        for entry in range(offsets[feature_index], offsets[feature_index + 1]):
            accumulated = load(logits, (batch_indices[entry], 0), lanes, lanes)
            store(
                logits, (batch_indices[entry], 0), lanes, fma(weights, values[entry], accumulated)
            )


@kernel
def _copy_between_layouts(
    by_head: ndarray, by_lane: ndarray, row_count: int, first_column: int, to_heads: bool
) -> None:
    """Copy between `by_head` (head, row, class) and one panel's `by_lane` (row, lane).

    Lane 0 is column `first_column` of the heads' concatenated classes, which may be negative.
    `to_heads` makes `by_head` the destination.
    """
    head_count, _, class_count = by_head.shape
    end_column = min(first_column + by_lane.shape[1], head_count * class_count)
    start_head = max(first_column, 0) // class_count
    end_head = -(-end_column // class_count)  # rounded up
    for head in range(start_head, end_head):
        head_end = min(end_column, (head + 1) * class_count)
        for column in range(max(first_column, head * class_count), head_end, NARROW_LANE_COUNT):
            lane = column - first_column
            class_index = column - head * class_count
            remaining_count = head_end - column
            for row in range(row_count):
                if to_heads:
                    vector = load(by_lane, (row, lane), remaining_count, NARROW_LANE_COUNT)
                    store(by_head, (head, row, class_index), remaining_count, vector)
                else:
                    vector = load(
                        by_head, (head, row, class_index), remaining_count, NARROW_LANE_COUNT
                    )
                    store(by_lane, (row, lane), remaining_count, vector)


@kernel
def apply_update_and_compute_logits(
    table: ndarray,
    dense: ndarray,
    dense_rates: ndarray,
    bias_feature: int,
    update_rows: ndarray,
    update_entries: Entries,
    updates: ndarray,
    logit_rows: ndarray,
    logit_entries: Entries,
    logits: ndarray,
    first_head: int,
) -> None:
    """Apply one batch's SGD step and compute the next batch's logits, while a panel is in cache.

    Args:
        table: The weights (panel, feature, lane), updated in place.
        dense: The dense inputs of all rows (row, feature).
        dense_rates: Factors (panel, 2, lane) on the steps of the bias, and of other dense features.
        bias_feature: The bias's index in `table`.
        update_rows: The row indices of the batch whose step is applied.
        update_entries: That batch's sparse inputs, from `group_entries_by_feature`.
        updates: Its logit gradients times the negated step size (head, row, class).
        logit_rows: The row indices of the next batch.
        logit_entries: That batch's sparse inputs.
        logits: Receives the result (head, row, class).
        first_head: The index in `table` of the first head of `updates` and `logits`.
    """
    lanes = table.shape[2]
    head_count, _, class_count = logits.shape
    by_lane = allocate_aligned((max(len(update_rows), len(logit_rows)), lanes))
    start_panel = first_head * class_count // lanes
    end_panel = -(-(first_head + head_count) * class_count // lanes)  # rounded up
    for panel_index in range(start_panel, end_panel):
        first_column = panel_index * lanes - first_head * class_count
        if first_column + lanes > head_count * class_count:
            by_lane[:] = 0
        _copy_between_layouts(updates, by_lane, len(update_rows), first_column, False)
        panel = table[panel_index]
        rates = dense_rates[panel_index]
        if lanes == PANEL_LANE_COUNT:
            _update_dense_weights(
                panel, dense, rates, bias_feature, update_rows, by_lane, WIDE_LANE_COUNT
            )
            _update_sparse_weights(panel, update_entries, by_lane, PANEL_LANE_COUNT)
            _compute_dense_logits(panel, dense, logit_rows, by_lane, WIDE_LANE_COUNT)
            _add_sparse_logits(panel, logit_entries, by_lane, PANEL_LANE_COUNT)
        else:
            _update_dense_weights(
                panel, dense, rates, bias_feature, update_rows, by_lane, NARROW_LANE_COUNT
            )
            _update_sparse_weights(panel, update_entries, by_lane, NARROW_LANE_COUNT)
            _compute_dense_logits(panel, dense, logit_rows, by_lane, NARROW_LANE_COUNT)
            _add_sparse_logits(panel, logit_entries, by_lane, NARROW_LANE_COUNT)
        _copy_between_layouts(logits, by_lane, len(logit_rows), first_column, True)
