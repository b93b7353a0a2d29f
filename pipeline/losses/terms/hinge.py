from torch import Tensor

from pipeline.losses import Prediction, row_separable


@row_separable
def hinge(batch: Prediction) -> Tensor:
    """Hinge loss: Σ max(0, p_j - p_t + 1) over the wrong classes, on probabilities."""
    # Probabilities never differ by more than the margin, so the sum is linear in p_t.
    return batch.classes * batch.miss
