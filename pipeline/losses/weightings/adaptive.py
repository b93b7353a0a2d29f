"""A weighting that is guided by the held-out error, independently of the terms' scales."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd import grad

from pipeline.losses import ValidationGuidedWeighting

LOGIT_STEP_SIZE = 0.15  # per root mean square of the differences in agreement
LOGIT_DECAY = 0.98  # per update, so that a term's share can recover from near 0
_MIN_MEAN_SQUARE = 1e-10  # a smaller one is rounding error between parallel gradients


class Adaptive(ValidationGuidedWeighting):
    """Σ share * scale * L. Only `steer` changes the shares; it has no trainable parameter."""

    uses_term_scales = True
    logits: Tensor
    scales: Tensor
    is_scaled: Tensor
    typical: Tensor

    def __init__(self, term_count: int) -> None:
        super().__init__()
        self.register_buffer("logits", torch.zeros(term_count))
        self.register_buffer("scales", torch.ones(term_count))
        self.register_buffer("is_scaled", torch.zeros(term_count, dtype=torch.bool))
        self.register_buffer("typical", torch.zeros(()))  # running mean square of `agreement`

    def set_term_scales(self, scales: Tensor) -> None:
        """Set the scales, unless `load_state_dict` has set them.

        Constant scales let a bounded term's gradient vanish during training, which keeps it from
        fitting wrong labels.
        """
        self.scales.copy_(self.scales.where(self.is_scaled, scales.to(self.scales)))
        self.is_scaled.fill_(True)

    def weights(self) -> Tensor:
        """Return the shares (term), which sum to 1."""
        return self.logits.softmax(dim=0)

    def forward(self, values: Tensor) -> Tensor:
        """Return the sum of `values` (term), each multiplied by its share and its scale."""
        return values.dot((self.weights() * self.scales).to(values))

    def steer(
        self,
        parameters: Sequence[Tensor],
        scores: Tensor,
        values: Tensor,
        cross_entropy: Tensor,
        held_out_error: Tensor,
    ) -> None:
        """Raise the shares of the terms whose gradients align with that of `held_out_error`."""
        score_gradients = [grad(value, scores, retain_graph=True)[0] for value in values]
        held_out_gradient = grad(held_out_error, parameters, materialize_grads=True)
        held_out_norm = _compute_dot_product(held_out_gradient, held_out_gradient).sqrt()
        cosines = []
        for score_gradient, scale in zip(score_gradients, self.scales, strict=True):
            gradient = grad(
                scores,
                parameters,
                score_gradient * scale,
                retain_graph=True,
                materialize_grads=True,
            )
            norm_product = _compute_dot_product(gradient, gradient).sqrt() * held_out_norm
            cosines.append(
                _compute_dot_product(gradient, held_out_gradient) / norm_product.clamp(min=1e-30)
            )
        agreement = torch.stack(cosines)
        agreement -= agreement.mean()
        mean_square = agreement.square().mean()
        running_mean = self.typical.lerp(mean_square, 0.1)
        self.typical.copy_(running_mean.where(self.typical > _MIN_MEAN_SQUARE, mean_square))
        # The 1e-4 keeps rounding from steering terms whose gradients are parallel.
        self.logits.mul_(LOGIT_DECAY).add_(
            LOGIT_STEP_SIZE * agreement / (self.typical.sqrt() + 1e-4)
        )


def _compute_dot_product(left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
    """Return the dot product of two gradients, each a dense or sparse tensor per parameter."""
    return torch.stack([(a * b).sum().float() for a, b in zip(left, right, strict=True)]).sum()
