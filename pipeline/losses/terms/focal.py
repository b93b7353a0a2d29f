from torch import Tensor

from pipeline.losses import Prediction, row_separable, tuned


@tuned(gamma=[0.5, 2.0])
@row_separable
def focal(batch: Prediction, gamma: float = 2.0) -> Tensor:
    """Focal loss: -(1 - p_t)^γ log p_t."""
    # For γ < 1 the power's slope at 0 is infinite.
    return batch.miss.clamp(min=1e-12).pow(gamma) * batch.cross_entropy
