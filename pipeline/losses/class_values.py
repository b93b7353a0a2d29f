"""Converts an argument with a value per class to a tensor."""

import operator
from typing import Any

import torch
from torch import Tensor


def convert_class_values(values: Any, argument_name: str) -> Tensor | None:
    """Return `values` as a floating-point tensor (class), or None if they are None.

    Args:
        values: A sequence in class order, or a mapping from class index to value, such as a
            `Counter` or a pandas Series. An index that a mapping omits gets 0.
        argument_name: For error messages.
    """
    if values is None:
        return None
    if hasattr(values, "items"):
        values = _order_by_class_index(values, argument_name)
    if not (isinstance(values, Tensor) and values.is_floating_point()):
        values = torch.tensor([float(value) for value in values])
    if not (values.isfinite() & (values >= 0)).all() or not values.any():
        raise ValueError(
            f"{argument_name} must be finite, non-negative and not all 0, got {values.tolist()}"
        )
    tensor: Tensor = values
    return tensor


def _order_by_class_index(mapping: Any, argument_name: str) -> list[float]:
    ordered: list[float] = []
    for key, value in mapping.items():
        if not hasattr(key, "__index__") or key < 0:
            raise ValueError(f"{argument_name} must be keyed by class index from 0, got {key!r}")
        index = operator.index(key)
        ordered += [0.0] * (index + 1 - len(ordered))
        ordered[index] += float(value)  # a Counter of tensors has a key per element
    return ordered


def convert_transitions(values: Any) -> Tensor | None:
    """Return a float32 copy of a square matrix whose rows are probabilities, or None for None."""
    if values is None:
        return None
    matrix = torch.as_tensor(values, dtype=torch.float32).clone()
    if matrix.dim() != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"transitions must be (class, class), got shape {tuple(matrix.shape)}")
    if (matrix < 0).any() or not ((matrix.sum(dim=1) - 1).abs() < 1e-3).all():
        raise ValueError(
            "each row of transitions, a true class, must be probabilities that sum to 1; "
            f"the sums are {matrix.sum(dim=1).tolist()}"
        )
    return matrix
