"""Flattens the arguments of `nn.CrossEntropyLoss` or `Trainer`'s loss to a row per example."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class LossInputs(NamedTuple):
    """The examples of a batch that are not ignored."""

    scores: Tensor  # (example, class)
    targets: Tensor  # class indices (example), or probabilities (example, class)
    example_weights: Tensor | None  # (example), factors on the losses; None if all are 1
    total_weight: Tensor | int  # the denominator of a mean
    is_kept: Tensor  # in the original targets' shape, without any class dimension


def flatten_loss_inputs(
    scores: Any, targets: Tensor, weight: Tensor | None, ignore_index: int
) -> LossInputs:
    """Return the examples whose target is not `ignore_index`, so that no term sees the others.

    Args:
        scores: Logits (N, C, ...) or (C), or a transformers model's output, whose classes are last.
        targets: Class indices (N, ...), or probabilities in the shape of the logits.
        weight: A factor per class, or None.
        ignore_index: The target of the examples to drop.
    """
    if not isinstance(scores, Tensor):  # a transformers model's output, whose classes come last
        if "CausalLM" in type(scores).__name__:  # position i predicts the token at i + 1
            targets = functional.pad(targets[..., 1:], (0, 1), value=ignore_index)
        scores = _get_logits(scores)
        original_shape = tuple(scores.shape)
    else:
        original_shape = tuple(scores.shape)
        class_axis = int(scores.dim() > 1)
        if targets.shape == scores.shape and scores.dim():
            targets = targets.movedim(class_axis, -1)
        scores = scores.movedim(class_axis, -1)
    _validate_shapes(scores, targets, weight, original_shape)
    class_count = scores.shape[-1]
    is_kept = torch.ones(scores.shape[:-1], dtype=torch.bool, device=scores.device)
    scores = scores.reshape(-1, class_count)

    if targets.is_floating_point():  # as in PyTorch, the weights go into the probabilities
        targets = targets.reshape(-1, class_count) * (1 if weight is None else weight)
        example_weights = targets.sum(dim=1)
        targets = targets / example_weights.where(example_weights > 0, 1)[:, None]
        return LossInputs(scores, targets, example_weights, len(scores), is_kept)
    is_kept = targets != ignore_index
    targets = targets.reshape(-1).long()
    if not targets.is_meta and not is_kept.all():
        scores = scores[is_kept.reshape(-1)]
        targets = targets[is_kept.reshape(-1)]
    if not targets.is_meta and ((targets < 0) | (targets >= class_count)).any():
        raise ValueError(
            f"a target is neither a class from 0 to {class_count - 1} nor {ignore_index} "
            f"(ignore_index); targets range from {int(targets.min())} to {int(targets.max())}"
        )
    if weight is None:
        return LossInputs(scores, targets, None, len(targets), is_kept)
    example_weights = weight[targets]
    return LossInputs(scores, targets, example_weights, example_weights.sum(), is_kept)


def flatten_multi_label_inputs(scores: Any, targets: Tensor) -> LossInputs:
    """Return a row per example, given logits and 0/1 `targets` of one shape, with labels last."""
    if not isinstance(scores, Tensor):
        scores = _get_logits(scores)
    if scores.dim() == 0 or targets.shape != scores.shape:
        raise ValueError(
            f"multi_label=True needs targets in the shape of the scores, {tuple(scores.shape)}, "
            f"got {tuple(targets.shape)}"
        )
    if not targets.is_meta and not ((targets == 0) | (targets == 1)).all():
        raise ValueError("multi_label=True needs targets that are 0 or 1")
    is_kept = torch.ones(scores.shape[:-1], dtype=torch.bool, device=scores.device)
    shape = -1, scores.shape[-1]
    return LossInputs(
        scores.reshape(shape), targets.reshape(shape).bool(), None, scores.numel(), is_kept
    )


def _get_logits(output: Any) -> Tensor:
    """Return the logits in a transformers model's `output`."""
    logits: Tensor = output[0] if isinstance(output, tuple) else output["logits"]
    return logits


def _validate_shapes(
    scores: Tensor, targets: Tensor, weight: Tensor | None, original_shape: tuple[int, ...]
) -> None:
    if scores.dim() == 0 or scores.shape[-1] < 2:
        raise ValueError(
            f"scores of shape {original_shape} have one class; for a single logit z, "
            "pass torch.stack([torch.zeros_like(z), z], dim=1)"
        )
    expected_shape = scores.shape if targets.is_floating_point() else scores.shape[:-1]
    if targets.shape != expected_shape:
        raise ValueError(
            f"scores of shape {original_shape} do not fit {targets.dtype} targets of shape "
            f"{tuple(targets.shape)}: scores are (N, C, ...), and targets are integers (N, ...) "
            "or probabilities in the scores' shape"
        )
    if weight is not None and weight.shape != scores.shape[-1:]:
        raise ValueError(f"weight has {weight.numel()} values for {scores.shape[-1]} classes")
