from torch import Tensor

from pipeline.losses import Prediction, row_separable, takes_soft_targets


@takes_soft_targets
@row_separable
def nce(batch: Prediction) -> Tensor:
    """Normalised cross-entropy: log p_t / Σ log p_k."""
    return batch.cross_entropy / -batch.log_probs.sum(dim=1)
