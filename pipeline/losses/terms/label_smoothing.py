from torch import Tensor

from pipeline.losses import Prediction, row_separable, takes_soft_targets, tuned


@tuned(epsilon=[0.1, 0.3])
@takes_soft_targets
@row_separable
def label_smoothing(batch: Prediction, epsilon: float = 0.1) -> Tensor:
    """Cross-entropy against (1 - ε)y + ε/C."""
    return (1 - epsilon) * batch.cross_entropy - epsilon * batch.log_probs.mean(dim=1)
