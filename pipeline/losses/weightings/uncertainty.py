import torch
from torch import Tensor, nn

from pipeline.losses import Weighting


class Uncertainty(Weighting):
    """Kendall et al. (2018): Σ L/σ² + log σ, with log σ² trained."""

    def __init__(self, term_count: int) -> None:
        super().__init__()
        self.log_variances = nn.Parameter(torch.zeros(term_count))

    def weights(self) -> Tensor:
        """Return 1/σ² (term)."""
        # A term that stays at 0 would drive its weight to infinity.
        return self.log_variances.clamp(min=-10).neg().exp()

    def forward(self, values: Tensor) -> Tensor:
        """Return Σ L/σ² + log σ, where L is `values` (term)."""
        weights = self.weights()
        return (weights * values - weights.log() / 2).sum()
