from torch import Tensor

from pipeline.losses import Prediction, row_separable


@row_separable
def score_hinge(batch: Prediction) -> Tensor:
    """Hinge loss: Σ max(0, s_j - s_t + 1) over the wrong classes, on scores."""
    return batch.violations.sum(dim=1)
