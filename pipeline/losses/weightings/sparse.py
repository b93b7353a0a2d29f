import torch
from torch import Tensor

from pipeline.losses.weightings.adaptive import Adaptive


class Sparse(Adaptive):
    """`Adaptive` with sparsemax (Martins and Astudillo 2016), so that most shares are exactly 0."""

    def weights(self) -> Tensor:
        """Return the point (term) of the probability simplex that is nearest to the logits."""
        sums = self.logits.sort(descending=True).values.cumsum(dim=0)
        counts = torch.arange(1, len(sums) + 1, device=sums.device)
        return (self.logits - ((sums - 1) / counts).max()).relu()
