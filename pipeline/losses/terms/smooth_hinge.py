from torch import Tensor

from pipeline.losses import Prediction, row_separable


@row_separable
def smooth_hinge(batch: Prediction) -> Tensor:
    """The hinge on scores, quadratic where the true class's margin is between 0 and 1."""
    quadratic_part = batch.violations.clamp(max=1)
    return (quadratic_part.square() / 2 + batch.violations - quadratic_part).sum(dim=1)
