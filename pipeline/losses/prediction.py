"""The argument of every loss term: a batch's scores, targets and derived values."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pipeline.common.errors import UserError


class MissingLossInputError(UserError, ValueError):
    """A term needs an input that the caller of the loss did not give."""


class Prediction:
    """A batch's scores (example, class) and targets (example), with its training context.

    Derived values are computed on first use and shared, so an ensemble takes one softmax. The
    annotated attributes are optional keywords; reading an absent one raises
    `MissingLossInputError`.
    """

    class_counts: Tensor  # (class), of the training labels
    transitions: Tensor  # (true class, given label), the probabilities of label noise
    rows: Tensor  # (example), the 0-based row indices in the dataset
    features: Tensor  # (example, feature), the output layer's input
    epoch: int  # from 1
    epochs: int  # the planned number of epochs

    def __init__(self, scores: Tensor, targets: Tensor, **batch_context: Any) -> None:
        self.scores = scores.float() if scores.element_size() < 4 else scores  # under autocast
        self.targets = targets
        self.classes = scores.shape[1]
        vars(self).update(
            {name: value for name, value in batch_context.items() if value is not None}
        )

    def __getattr__(self, name: str) -> Any:
        if name in Prediction.__annotations__:
            raise MissingLossInputError(
                f"a term reads batch.{name}, which this model or loop does not give"
                + (', unless it has @requires("transitions")' if name == "transitions" else "")
            )
        raise AttributeError(f"a batch has no {name!r}")

    def shifted(self, offsets: Tensor) -> Prediction:
        """Return a batch with `offsets` added to the scores. It needs and keeps `class_counts`."""
        return Prediction(self.scores + offsets, self.targets, class_counts=self.class_counts)

    @cached_property
    def priors(self) -> Tensor:
        """Each class's share of the training labels (class); an absent class counts once."""
        return self.class_counts.clamp(min=1) / self.class_counts.sum()

    def select_true_class(self, values: Tensor) -> Tensor:
        """Return each example's entry (example) of `values`, which have the shape of `priors`."""
        return values[self.targets]

    @cached_property
    def log_probs(self) -> Tensor:
        """The log-softmax of the scores (example, class)."""
        return self.scores.log_softmax(dim=1)

    @cached_property
    def probs(self) -> Tensor:
        """The softmax of the scores (example, class)."""
        return self.log_probs.exp()

    @cached_property
    def one_hot(self) -> Tensor:
        """The targets as probabilities (example, class)."""
        if self.targets.is_floating_point():
            return self.targets.to(self.scores)
        return torch.zeros_like(self.scores).scatter(1, self.targets.unsqueeze(1), 1.0)

    @cached_property
    def residuals(self) -> Tensor:
        """`probs` minus `one_hot` (example, class)."""
        return self.probs - self.one_hot

    @cached_property
    def cross_entropy(self) -> Tensor:
        """-log p of the true class (example)."""
        if self.targets.is_floating_point():
            return -(self.one_hot * self.log_probs).sum(dim=1)
        return functional.nll_loss(self.log_probs, self.targets, reduction="none")

    @cached_property
    def positive_cross_entropy(self) -> Tensor:
        """`cross_entropy`, but 0 for a label of a multi-label target that does not apply."""
        return self.cross_entropy

    @cached_property
    def negative_probs(self) -> Tensor:
        """The probabilities (example, class) of the classes that do not apply; 0 for the others."""
        return self.probs * (1 - self.one_hot)

    @cached_property
    def miss(self) -> Tensor:
        """1 - p of the true class (example)."""
        if self.targets.is_floating_point():
            return 1 - (self.one_hot * self.probs).sum(dim=1)
        return functional.nll_loss(self.residuals, self.targets, reduction="none")

    @cached_property
    def squared_error(self) -> Tensor:
        """The squared distance of the probabilities from the one-hot label (example)."""
        return (self.residuals * self.residuals).sum(dim=1)

    @cached_property
    def violations(self) -> Tensor:
        """The hinge max(0, s_j - s_t + 1) of each class j (example, class); 0 for the target t."""
        true_scores = self.scores.gather(1, self.targets.unsqueeze(1))
        return (self.scores - true_scores + 1).relu() * (1 - self.one_hot)
