from torch import Tensor

from pipeline.losses import Prediction, row_separable, takes_soft_targets


@takes_soft_targets
@row_separable
def square(batch: Prediction) -> Tensor:
    """Squared error: |y - p|²."""
    return batch.squared_error
