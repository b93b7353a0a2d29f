"""Decorators that declare a term's properties, and functions that read them."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial

from torch import nn

LOSS_INPUTS = ("class_counts", "rows", "features", "transitions")
# The arguments that a module's constructor can ask for, and the input that each is derived from.
INPUT_BY_CONSTRUCTOR_PARAMETER = {name: name for name in LOSS_INPUTS} | {"classes": "class_counts"}


def tuned[T](**values: Sequence[object]) -> Callable[[T], T]:
    """Declare, by parameter name, the values that a hyperparameter search tries."""

    def decorate_term(term: T) -> T:
        term.tuned_values = values  # type: ignore[attr-defined]
        return term

    return decorate_term


def takes_soft_targets[T](term: T) -> T:
    """Declare that the term's formula holds when `batch.one_hot` is any class probabilities."""
    term.takes_soft_targets = True  # type: ignore[attr-defined]
    return term


def row_separable[T](term: T) -> T:
    """Declare that an example's loss depends on that example alone.

    Such a term is deterministic, has no trainable parameter, and uses `batch.rows` only to index
    its own state. Linear heads then evaluate it for several runs in one call, which is faster.
    """
    term.is_row_separable = True  # type: ignore[attr-defined]
    return term


def requires[T](*inputs: str) -> Callable[[T], T]:
    """Declare the optional inputs that the term reads from its batch.

    Args:
        inputs: Any of `LOSS_INPUTS`. `batch.priors` and `batch.shifted`
            read "class_counts". No argument declares that the term reads none of them.
    """
    for name in inputs:
        if name not in LOSS_INPUTS:
            raise ValueError(f"@requires: unknown input {name!r}; valid: {', '.join(LOSS_INPUTS)}")

    def decorate_term(term: T) -> T:
        term.required_inputs = frozenset(inputs)  # type: ignore[attr-defined]
        return term

    return decorate_term


def get_required_inputs(term: Callable[..., object]) -> frozenset[str]:
    """Return those of `LOSS_INPUTS` that `term` needs, without calling it.

    They are the inputs that `@requires` declares, and those that a module's constructor names
    without a default. A term with neither `@requires` nor `@row_separable` has declared nothing, so
    it is assumed to need "class_counts" too.

    Args:
        term: A function, a `partial` of one, a module class or a module.
    """
    if isinstance(term, partial):
        term = term.func
    inputs: set[str] = set(getattr(term, "required_inputs", ()))
    if not hasattr(term, "required_inputs") and not getattr(term, "is_row_separable", False):
        inputs.add("class_counts")
    if isinstance(term, nn.Module):
        term = type(term)
    if isinstance(term, type):
        inputs.update(INPUT_BY_CONSTRUCTOR_PARAMETER[name] for name in list_size_parameters(term))
    return frozenset(inputs)


def list_size_parameters(term_class: type) -> list[str]:
    """Return the constructor parameters that `EnsembleLoss` supplies: sizes without a default."""
    return [
        name
        for name, parameter in inspect.signature(term_class).parameters.items()
        if name in INPUT_BY_CONSTRUCTOR_PARAMETER and parameter.default is parameter.empty
    ]
