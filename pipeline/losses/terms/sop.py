import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.losses import Prediction, requires, row_separable, tuned

MIN_PROBABILITY = 1e-4
# The authors' rates apply to the mean over batches of this size, for this many epochs.
REFERENCE_BATCH_SIZE, REFERENCE_EPOCH_COUNT = 128, 300


@tuned(initial_value=[1e-8, 1e-2])
@requires("rows")
@row_separable
class Sop(nn.Module):
    """Sparse over-parameterization (Liu et al. 2022): ce of p + u² y - v² (1 - y), normalized.

    Each row's u and v absorb its label's error. They begin at `initial_value` and take one step of
    SGD per
    epoch: u on this loss, and v on the squared error of the same sum with p rounded to one class.
    """

    u: Tensor
    v: Tensor

    def __init__(
        self,
        rows: int,
        classes: int,
        lr_u: float = 1.0,
        lr_v: float = 10.0,
        initial_value: float = 1e-8,
    ) -> None:
        super().__init__()
        self.lr_u = lr_u
        self.lr_v = lr_v
        self.initial_value = initial_value
        self.register_buffer("u", torch.full((rows,), initial_value))
        self.register_buffer("v", torch.full((rows, classes), initial_value))

    def forward(self, batch: Prediction) -> Tensor:
        """Return the loss per example. In training mode, also update the rows' u and v."""
        u, v = self.u[batch.rows], self.v[batch.rows]
        is_other = 1 - batch.one_hot
        noise = u.square()[:, None] * batch.one_hot - v.square() * is_other
        corrected = (batch.probs + noise).clamp(min=MIN_PROBABILITY)
        true_values = (corrected * batch.one_hot).sum(dim=1)
        totals = corrected.sum(dim=1)
        if self.training:
            step = REFERENCE_EPOCH_COUNT / (REFERENCE_BATCH_SIZE * batch.epochs)
            u_gradient = (
                2 * u * (1 / totals - 1 / true_values).detach() * (true_values > MIN_PROBABILITY)
            )
            rounded = functional.one_hot(batch.scores.argmax(dim=1), batch.classes)
            v_gradient = -4 * v * (rounded + noise) * is_other
            self.u[batch.rows] = (
                (u - step * self.lr_u * u_gradient).clamp(self.initial_value, 1).to(u)
            )
            self.v[batch.rows] = (
                (v - step * self.lr_v * v_gradient).clamp(self.initial_value, 1).to(v)
            )
        return (totals / true_values).log()
