import torch
from torch import Tensor, nn

from pipeline.losses import Weighting


def create_initial_lambdas(term_count: int, lambda_start: str, seed: int | None) -> Tensor:
    """Return λ (term) with Σλ² = 1. With a `seed`, torch's global generator is not used."""
    if lambda_start not in ("random", "uniform"):
        raise ValueError(f"unknown lambda_start {lambda_start!r}; valid: random, uniform")
    if lambda_start == "uniform":
        lambdas = torch.ones(term_count)
    else:
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        lambdas = torch.rand(term_count, generator=generator)
    return lambdas / lambdas.square().sum().sqrt()


class Lagrangian(Weighting):
    """Σλ²L with λ trained, subject to Σλ² = 1.

    With `eta2` this is the papers' rule, in which η₁(Σλ² - 1) + η₂(Σλ² - 1)² enforces the
    constraint. That penalty's curvature is 8η₂, so SGD diverges above a rate of 1/(4η₂).

    Without `eta2`, λ² is divided by its sum, and the loss by its gradient's size relative to
    cross-entropy's. A learning rate that suits cross-entropy then suits this loss.
    """

    term_scales: Tensor

    def __init__(
        self,
        term_count: int,
        eta1: float = 0.01,
        eta2: float | None = None,
        lambda_start: str = "random",
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self.eta1 = eta1
        self.eta2 = eta2
        self.lambdas = nn.Parameter(create_initial_lambdas(term_count, lambda_start, seed))
        self.uses_term_scales = eta2 is None
        self.register_buffer("term_scales", torch.ones(term_count), persistent=False)

    def set_term_scales(self, scales: Tensor) -> None:
        """Store the factors (term) by which `forward` estimates the loss's gradient size."""
        self.term_scales.copy_(scales)

    def weights(self) -> Tensor:
        """Return λ² (term), normalized to sum to 1 if `eta2` is None."""
        squares = self.lambdas * self.lambdas
        return squares / squares.sum() if self.eta2 is None else squares

    def forward(self, values: Tensor) -> Tensor:
        """Return the weighted sum of `values` (term), rescaled or with the constraint penalty."""
        weights = self.weights().to(values)
        if self.eta2 is None:
            gradient_ratio = (weights.detach() / self.term_scales.to(values)).sum()
            return values.dot(weights) / gradient_ratio
        excess = weights.sum() - 1
        loss = values.dot(weights).add(excess, alpha=self.eta1)
        return loss.addcmul(excess, excess, value=self.eta2)
