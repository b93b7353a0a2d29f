from torch import Tensor

from pipeline.losses import Prediction, row_separable, takes_soft_targets


@takes_soft_targets
@row_separable
def ce(batch: Prediction) -> Tensor:
    """Cross-entropy: -log p_t."""
    return batch.cross_entropy
