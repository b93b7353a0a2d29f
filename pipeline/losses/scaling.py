"""Compares loss terms with cross-entropy by their gradients at uniform predictions."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pipeline.losses.prediction import Prediction

MIN_ROW_COUNT = 64  # so that a term that ranks or drops rows has a batch to work on
MAX_LOGIT_COUNT = 1 << 21  # with more classes than fit, such as a vocabulary, they are sampled


def compute_logit_gradients(
    terms: Sequence[Callable[[Prediction], Tensor]],
    class_count: int,
    class_counts: Tensor | None,
    transitions: Tensor | None,
    feature_count: int | None,
    epoch_count: int,
    device: torch.device,
) -> tuple[Tensor, Tensor]:
    """Differentiate the terms at all-zero logits, on a batch that holds every class as a target.

    Returns:
        Cross-entropy's gradient (row, class) and the terms' gradients (term, row, class). Each row
        is multiplied by the square root of its target's count in `class_counts`, if given, so
        that a norm is that of a batch of the training labels.
    """
    row_count = class_count * max(1, MIN_ROW_COUNT // class_count)
    row_count = min(row_count, max(1, MAX_LOGIT_COUNT // class_count))
    targets = torch.arange(row_count, device=device) * class_count // row_count
    logits = torch.zeros(row_count, class_count, device=device, requires_grad=True)
    features = None if feature_count is None else logits.new_ones(row_count, feature_count)
    batch = Prediction(
        logits,
        targets,
        class_counts=class_counts,
        transitions=transitions,
        rows=torch.zeros_like(targets),
        features=features,
        epoch=1,
        epochs=epoch_count,
    )

    def compute_gradient(losses: Tensor) -> Tensor:
        total = losses.sum() + 0 * logits.sum()  # a term may ignore the logits
        (gradient,) = torch.autograd.grad(total, logits, retain_graph=True)
        return gradient if class_counts is None else gradient * class_counts[targets, None].sqrt()

    term_gradients = [compute_gradient(term(batch)) for term in terms]
    return compute_gradient(batch.cross_entropy), torch.stack(term_gradients)


def compute_scale(reference: Tensor, gradients: Tensor) -> Tensor:
    """Return the factors (...) that give `gradients` (..., row, class) the norm of `reference`.

    A zero gradient gets the factor 1.
    """
    norms = torch.linalg.matrix_norm(gradients)
    return torch.where(norms > 0, torch.linalg.matrix_norm(reference) / norms, 1)
