"""Kernels that are interpreted at first, since loading numba would double a short command."""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

lazy from pipeline.kernels.compilation import kernel

MAX_INTERPRETED_SIZE = 5000  # over all calls of a kernel; far cheaper than loading numba


class DeferredKernel:
    """A kernel that calls no other, and gives the same result whether it is compiled or not."""

    def __init__(self, function: Callable[..., Any], get_size: Callable[..., int]) -> None:
        """`get_size` returns a call's number of loop iterations, from its arguments."""
        self.function = function
        self.get_size = get_size
        self.total_size = 0

    @cached_property
    def compiled(self) -> Any:
        return kernel(self.function)

    def __call__(self, *arguments: Any) -> Any:
        self.total_size += self.get_size(*arguments)
        if self.total_size > MAX_INTERPRETED_SIZE or "numba" in sys.modules:
            return self.compiled(*arguments)
        with np.errstate(divide="ignore"):  # as in compiled code
            return self.function(*arguments)


def deferred_kernel(get_size: Callable[..., int]) -> Callable[[Callable[..., Any]], DeferredKernel]:
    """Return a decorator that makes a `DeferredKernel`."""
    return lambda function: DeferredKernel(function, get_size)
