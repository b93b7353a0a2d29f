"""Many linear SVMs at once, one per lane: dual coordinate descent (Hsieh et al. 2008).

It solves the problem of scikit-learn's `LinearSVC`, which takes a class at a time and holds
every class's weights in float64. Here a row is read once for a whole panel of classes.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from pipeline.kernels.compilation import kernel
from pipeline.kernels.simd import (
    NARROW_LANE_COUNT,
    WIDE_LANE_COUNT,
    CsrArrays,
    allocate_aligned,
    fma,
    load,
    reduce_max,
    select_if_greater,
    splat,
    store,
)

TOLERANCE, MAX_EPOCHS = 0.03, 60  # the tolerance is on margins, which should be 1


@kernel
def _compute_row_scores(
    matrix: CsrArrays, row: int, weights: ndarray, bias: Any, lanes: int
) -> Any:
    """Return the `Vector` of `bias` plus `matrix[row]` times `weights` (feature, lane)."""
    offsets, indices, values = matrix
    for entry in range(offsets[row], offsets[row + 1]):
        bias = fma(load(weights, (indices[entry], 0), lanes, lanes), values[entry], bias)
    return bias


@kernel
def _fit_and_score_panel(
    train_matrix: CsrArrays,
    signed_weights: ndarray,
    costs: ndarray,
    query_matrix: CsrArrays,
    feature_count: int,
    lanes: int,
) -> ndarray:
    """Run `fit_and_score` for at most `lanes` SVMs. Unused lanes have a cost of 0."""
    offsets, indices, values = train_matrix
    weights = allocate_aligned((feature_count, lanes))
    duals = allocate_aligned((len(signed_weights), lanes))
    weights[:] = 0
    duals[:] = 0
    bias = splat(0, lanes)
    svm_count = len(costs)
    lane_costs = load(costs, (0,), svm_count, lanes)
    regularization = select_if_greater(lane_costs, 0, 0.5 / lane_costs, 1)
    squared_norms = np.ones(len(signed_weights), np.float32)  # including the bias's input of 1
    for row in range(len(signed_weights)):
        for entry in range(offsets[row], offsets[row + 1]):
            squared_norms[row] += values[entry] * values[entry]
    np.random.seed(0)
    for _ in range(MAX_EPOCHS):
        max_violation = 0.0
        for row in np.random.permutation(len(signed_weights)):
            score = _compute_row_scores(train_matrix, row, weights, bias, lanes)
            squared_norm = squared_norms[row]
            signed_weight = load(signed_weights, (row, 0), svm_count, lanes)
            sign = select_if_greater(signed_weight, 0, 1, -1)
            row_weight = select_if_greater(lane_costs, 0, signed_weight * sign, 1)
            row_regularization = regularization / row_weight
            dual = load(duals, (row, 0), lanes, lanes)
            gradient = fma(dual, row_regularization, fma(sign, score, -1))
            unclipped_dual = dual - gradient / (row_regularization + squared_norm)
            new_dual = select_if_greater(unclipped_dual, 0, unclipped_dual, 0)
            delta = select_if_greater(lane_costs, 0, new_dual - dual, 0)
            absolute_delta = select_if_greater(delta, 0, delta, 0 - delta)
            violation = reduce_max(absolute_delta * (row_regularization + squared_norm))
            max_violation = max(max_violation, violation)
            if violation > TOLERANCE / 10:
                store(duals, (row, 0), lanes, dual + delta)
                delta = delta * sign
                bias = bias + delta
                for entry in range(offsets[row], offsets[row + 1]):
                    old_weights = load(weights, (indices[entry], 0), lanes, lanes)
                    store(
                        weights, (indices[entry], 0), lanes, fma(delta, values[entry], old_weights)
                    )
        if max_violation < TOLERANCE:
            break

    scores = np.empty((len(query_matrix[0]) - 1, svm_count), np.float32)
    for row in range(len(scores)):
        store(
            scores,
            (row, 0),
            svm_count,
            _compute_row_scores(query_matrix, row, weights, bias, lanes),
        )
    return scores


@kernel
def fit_and_score(
    train_matrix: CsrArrays,
    signed_weights: ndarray,
    costs: ndarray,
    query_matrix: CsrArrays,
    feature_count: int,
) -> ndarray:
    """Fit at most `WIDE_LANE_COUNT` binary SVMs, and return their scores (query row, SVM).

    Args:
        train_matrix: The training inputs (row, feature).
        signed_weights: Each row's factor on the cost (row, SVM), negated for a negative row.
        costs: Each SVM's C.
        query_matrix: The inputs to score (row, feature).
        feature_count: The number of columns of both matrices.
    """
    if len(costs) > NARROW_LANE_COUNT:
        scores: ndarray = _fit_and_score_panel(
            train_matrix, signed_weights, costs, query_matrix, feature_count, WIDE_LANE_COUNT
        )
    else:
        scores = _fit_and_score_panel(
            train_matrix, signed_weights, costs, query_matrix, feature_count, NARROW_LANE_COUNT
        )
    return scores
