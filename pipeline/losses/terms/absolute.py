from torch import Tensor

from pipeline.losses import Prediction, row_separable


@row_separable
def absolute(batch: Prediction) -> Tensor:
    """Absolute error: |y - p|₁, which is 2(1 - p_t)."""
    return 2 * batch.miss
