from torch import Tensor

from pipeline.losses import Prediction, row_separable, takes_soft_targets, tuned


@tuned(sigma=[0.75, 1.5])
@takes_soft_targets
@row_separable
def correntropy(batch: Prediction, sigma: float = 1.5) -> Tensor:
    """Correntropy loss: 1 - exp(-|y - p|² / σ²)."""
    return 1 - (batch.squared_error * -(sigma**-2)).exp()
