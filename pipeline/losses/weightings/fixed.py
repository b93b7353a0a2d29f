from collections.abc import Sequence

import torch
from torch import Tensor

from pipeline.losses import Weighting


class Fixed(Weighting):
    """Constant weights: `weights`, or by default equal ones that sum to 1."""

    is_constant = True
    given: Tensor

    def __init__(self, term_count: int, weights: Sequence[float] | None = None) -> None:
        super().__init__()
        if weights is not None and len(weights) != term_count:
            raise ValueError(f"weights has {len(weights)} values for {term_count} terms")
        if weights is None:
            weights = [1 / term_count] * term_count
        self.register_buffer("given", torch.tensor(weights, dtype=torch.float32))

    def weights(self) -> Tensor:
        """Return the constant weights (term)."""
        return self.given
