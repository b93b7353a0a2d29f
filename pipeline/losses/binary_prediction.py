"""Multi-label scores as two-class examples, so that the ordinary terms apply to each label."""

from functools import cached_property
from typing import Any, override

import torch
from torch import Tensor
from torch.nn import functional

from pipeline.losses.prediction import MissingLossInputError, Prediction


class BinaryPrediction(Prediction):
    """An example per pair of a row and a label, with the scores (0, z) for the label's logit z.

    The values that most terms read are computed from z alone, which is several times as fast.
    """

    def __init__(
        self,
        logits: Tensor,
        targets: Tensor,
        label_counts: Tensor | None = None,
        **batch_context: Any,
    ) -> None:
        """Take `logits` and 0/1 `targets` (row, label), and `label_counts` (label, class)."""
        self._logits = (logits.float() if logits.element_size() < 4 else logits).flatten()
        self._is_positive = targets.flatten().bool()
        self._label_counts = label_counts
        self.classes = 2
        vars(self).update(
            {name: batch_context[name] for name in ("epoch", "epochs") if batch_context.get(name)}
        )

    def __getattr__(self, name: str) -> Any:
        if name in ("class_counts", "rows", "features"):
            raise MissingLossInputError(
                f"the term reads batch.{name}, so it does not apply to multi-label targets"
            )
        return super().__getattr__(name)

    @cached_property
    def scores(self) -> Tensor:  # type: ignore[override]
        return functional.pad(self._logits[:, None], (1, 0))

    @cached_property
    def targets(self) -> Tensor:  # type: ignore[override]
        return self._is_positive.long()

    @cached_property
    def _wrong_logits(self) -> Tensor:
        """The wrong class's score minus the true class's (example)."""
        return self._logits * (1 - 2 * self._is_positive.to(self._logits))

    @cached_property
    @override
    def priors(self) -> Tensor:
        """Each label's shares (label, class) of negative and of positive training rows."""
        if self._label_counts is None:
            raise MissingLossInputError("a term reads batch.priors, which needs class_counts")
        return self._label_counts.clamp(min=1) / self._label_counts.sum(dim=1, keepdim=True)

    @override
    def select_true_class(self, values: Tensor) -> Tensor:
        is_positive = self._is_positive.view(-1, len(values))
        return torch.where(is_positive, values[:, 1], values[:, 0]).flatten()

    @override
    def shifted(self, offsets: Tensor) -> Prediction:
        raise MissingLossInputError(
            "the term calls batch.shifted, so it does not apply to multi-label targets"
        )

    @cached_property
    @override
    def cross_entropy(self) -> Tensor:
        return -functional.logsigmoid(-self._wrong_logits)

    @cached_property
    @override
    def positive_cross_entropy(self) -> Tensor:
        return self.cross_entropy * self._is_positive

    @cached_property
    @override
    def negative_probs(self) -> Tensor:
        return (self.miss * ~self._is_positive)[:, None]

    @cached_property
    @override
    def miss(self) -> Tensor:
        return self._wrong_logits.sigmoid()

    @cached_property
    @override
    def squared_error(self) -> Tensor:
        return 2 * self.miss * self.miss

    @cached_property
    @override
    def violations(self) -> Tensor:
        """The hinge of the wrong class alone (example, 1)."""
        return (self._wrong_logits + 1).relu()[:, None]
