from torch import Tensor

from pipeline.losses import Prediction, row_separable, tuned
from pipeline.losses.terms.nce import nce


@tuned(a=[10.0, 30.0])
@row_separable
def jal_ce(batch: Prediction, alpha: float = 1.0, beta: float = 1.0, a: float = 30.0) -> Tensor:
    """Joint asymmetric loss (Wang et al. 2025): α nce + β |a y - p|² / C."""
    squared_distance = batch.squared_error + 2 * (a - 1) * batch.miss + (a - 1) ** 2
    return alpha * nce(batch) + beta / batch.classes * squared_distance
