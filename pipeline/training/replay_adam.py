"""Adam for a model whose embedding table has sparse gradients; `kernels/adam.py` has the method."""

from typing import Any, override

import numpy as np
from torch import nn

from pipeline.kernels.adam import apply_adam_step, compute_adam_schedule, replay_idle_steps
from pipeline.kernels.simd import allocate_zeros
from pipeline.training.optimisers import Optimiser


class _ParameterState:
    """A parameter as rows (a table's own, or one long row), their moments and their last steps."""

    def __init__(self, parameter: nn.Parameter, l2: float, is_table: bool) -> None:
        self.parameter = parameter
        self.l2 = l2
        values = parameter.detach().numpy().reshape(len(parameter) if is_table else 1, -1)
        moments = allocate_zeros((len(values), 2, values.shape[1]))
        self.arrays = values, moments, np.zeros(len(values), np.int64)
        self.all_rows = np.arange(len(values))


class ReplayAdam(Optimiser):
    """Gives `torch.optim.Adam`'s result, if `flush_updates` is called before rows are read."""

    def __init__(
        self,
        l2_by_parameter: dict[nn.Parameter, float],
        table: nn.Parameter,
        lr: float,
        step_count: int,
    ) -> None:
        # L2 gives every row a gradient at every step, so then no update can be deferred.
        self.states = [
            _ParameterState(parameter, l2, parameter is table and not l2)
            for parameter, l2 in l2_by_parameter.items()
        ]
        self.table_states = [state for state in self.states if len(state.all_rows) > 1]
        self.schedule = compute_adam_schedule(lr, step_count)
        self.step_number = 0

    @override
    def flush_updates(self, batch: Any = None) -> None:
        for state in self.table_states:
            rows = state.all_rows if batch is None else batch.words
            replay_idle_steps(*state.arrays, rows, self.schedule, self.step_number)

    @override
    def step(self) -> None:
        self.step_number += 1
        if self.step_number >= len(self.schedule):  # the kernels do not check bounds
            raise IndexError(f"step {self.step_number} is past step_count={len(self.schedule) - 1}")
        for state in self.states:
            gradient = state.parameter.grad
            state.parameter.grad = None
            if gradient is None:  # a term may leave its own parameters out of a step
                continue
            if state in self.table_states:
                rows = gradient._indices().numpy()[0]
                values = gradient._values().numpy()
            else:
                rows = state.all_rows
                values = gradient.to_dense().numpy().reshape(1, -1)
            apply_adam_step(*state.arrays, rows, self.schedule, self.step_number, values, state.l2)
