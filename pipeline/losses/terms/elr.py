import torch
from torch import Tensor, nn

from pipeline.losses import Prediction, requires, row_separable, tuned


@tuned(strength=[1.0, 3.0])
@requires("rows")
@row_separable
class Elr(nn.Module):
    """Early-learning regularisation (Liu et al. 2020): ce + λ log(1 - <p, t>).

    t is a running mean of the row's own earlier predictions, which starts at 0.
    """

    means: Tensor

    def __init__(self, rows: int, classes: int, strength: float = 3.0, beta: float = 0.7) -> None:
        super().__init__()
        self.strength = strength
        self.beta = beta
        self.register_buffer("means", torch.zeros(rows, classes))

    def forward(self, batch: Prediction) -> Tensor:
        """Return the loss per example. In training mode, first update the rows' running means."""
        means = self.means.index_select(0, batch.rows)
        if self.training:
            means = means.lerp(batch.probs.detach().to(means), 1 - self.beta)
            self.means.index_copy_(0, batch.rows, means)
        agreement = (means * batch.probs).sum(dim=1) * (1 - 1e-4)  # keeps the logarithm finite
        return batch.cross_entropy.add((1 - agreement).log(), alpha=self.strength)
