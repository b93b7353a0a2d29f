from torch import Tensor

from pipeline.losses import Prediction, row_separable, tuned


@tuned(q=[0.4, 0.7])
@row_separable
def gce(batch: Prediction, q: float = 0.7) -> Tensor:
    """Generalised cross-entropy: (1 - p_t^q) / q."""
    return (batch.cross_entropy * -q).expm1() / -q
