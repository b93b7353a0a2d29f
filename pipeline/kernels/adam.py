"""Dense Adam for the CPU, at the cost of a sparse one.

Dense Adam keeps updating a table's row after its last gradient, while its moments decay. Those
updates depend only on the row's own moments, so they are deferred until the row is next read and
are then replayed in registers.

The kernels update these arrays in place, and do not check bounds:
    values: The parameters (row, column).
    moments: Adam's first and second moments (row, 2, column).
    last_steps: The step up to which each row is updated (row); 0 before its first gradient.
"""

import numpy as np
from numpy import ndarray

from pipeline.kernels.compilation import inline_kernel, kernel
from pipeline.kernels.simd import (
    NARROW_LANE_COUNT,
    WIDE_LANE_COUNT,
    fma,
    load,
    prefetch,
    splat,
    sqrt,
    store,
)

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
MAX_REPLAYED_STEPS = 200  # later updates are below 1e-9 of the first, and vanish in float32
STEP_SIZE, DEBIAS, DECAY1, DECAY2, ROOT_DECAY2 = range(5)  # the columns of a schedule


def compute_adam_schedule(lr: float, step_count: int) -> ndarray:
    """Return Adam's scalars (step_count + 1, 5), indexed by step or by number of idle steps."""
    decay1, decay2 = np.cumprod(np.full((step_count, 2), (BETA1, BETA2)), axis=0).T
    columns = [lr / (1 - decay1), 1 / np.sqrt(1 - decay2), decay1, decay2, np.sqrt(decay2)]
    return np.vstack([np.ones(5), np.column_stack(columns)]).astype(np.float32)


@inline_kernel
def _replay_row(
    values: ndarray,
    moments: ndarray,
    row: int,
    schedule: ndarray,
    last_step: int,
    idle_step_count: int,
    lanes: int,
) -> None:
    """Apply to `row` the `idle_step_count` zero-gradient steps that follow `last_step`."""
    for column in range(0, values.shape[1], lanes):
        remaining_count = values.shape[1] - column
        first_moment = load(moments, (row, 0, column), remaining_count, lanes)
        second_moment = load(moments, (row, 1, column), remaining_count, lanes)
        second_moment_root = sqrt(second_moment)
        total_step_size = splat(0, lanes)
        for offset in range(np.uint64(1), np.uint64(min(idle_step_count, MAX_REPLAYED_STEPS) + 1)):
            replayed_step = np.uint64(last_step) + offset
            root_factor = schedule[offset, ROOT_DECAY2] * schedule[replayed_step, DEBIAS]
            denominator = fma(second_moment_root, root_factor, EPSILON)
            numerator = schedule[offset, DECAY1] * schedule[replayed_step, STEP_SIZE]
            total_step_size = total_step_size + numerator / denominator
        value = load(values, (row, column), remaining_count, lanes)
        store(values, (row, column), remaining_count, value - first_moment * total_step_size)
        first_moment = first_moment * schedule[idle_step_count, DECAY1]
        store(moments, (row, 0, column), remaining_count, first_moment)
        second_moment = second_moment * schedule[idle_step_count, DECAY2]
        store(moments, (row, 1, column), remaining_count, second_moment)


@kernel
def replay_idle_steps(
    values: ndarray,
    moments: ndarray,
    last_steps: ndarray,
    rows: ndarray,
    schedule: ndarray,
    step: int,
) -> None:
    """Apply the deferred zero-gradient steps of `rows`, up to and including `step`."""
    stale_rows = rows[(last_steps[rows] != 0) & (last_steps[rows] != step)]  # 0: no moments yet
    for index, row in enumerate(stale_rows):
        prefetch_row = stale_rows[min(index + 2, len(stale_rows) - 1)]
        for column in range(0, values.shape[1], NARROW_LANE_COUNT):
            prefetch(values, (prefetch_row, column))
            prefetch(moments, (prefetch_row, 0, column))
            prefetch(moments, (prefetch_row, 1, column))
        last_step = last_steps[row]
        last_steps[row] = step
        if values.shape[1] >= WIDE_LANE_COUNT:
            _replay_row(
                values, moments, row, schedule, last_step, step - last_step, WIDE_LANE_COUNT
            )
        else:
            _replay_row(
                values, moments, row, schedule, last_step, step - last_step, NARROW_LANE_COUNT
            )


@kernel
def apply_adam_step(
    values: ndarray,
    moments: ndarray,
    last_steps: ndarray,
    rows: ndarray,
    schedule: ndarray,
    step: int,
    gradients: ndarray,
    l2: float,
) -> None:
    """Apply step number `step`, from 1, to `rows`, given `gradients` (len(rows), column).

    `l2` times the parameters is added to the gradients.
    """
    replay_idle_steps(values, moments, last_steps, rows, schedule, step - 1)
    column_count = values.shape[1]
    step_size = schedule[step, STEP_SIZE]
    debias = schedule[step, DEBIAS]
    for index, row in enumerate(rows):
        for column in range(0, column_count, NARROW_LANE_COUNT):
            remaining_count = column_count - column
            value = load(values, (row, column), remaining_count, NARROW_LANE_COUNT)
            gradient = fma(
                value, l2, load(gradients, (index, column), remaining_count, NARROW_LANE_COUNT)
            )
            first_moment = load(moments, (row, 0, column), remaining_count, NARROW_LANE_COUNT)
            first_moment = fma(first_moment, BETA1, gradient * (1 - BETA1))
            second_moment = load(moments, (row, 1, column), remaining_count, NARROW_LANE_COUNT)
            second_moment = fma(second_moment, BETA2, gradient * gradient * (1 - BETA2))
            update = first_moment * step_size / fma(sqrt(second_moment), debias, EPSILON)
            store(values, (row, column), remaining_count, value - update)
            store(moments, (row, 0, column), remaining_count, first_moment)
            store(moments, (row, 1, column), remaining_count, second_moment)
        last_steps[row] = step
