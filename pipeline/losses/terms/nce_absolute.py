from torch import Tensor

from pipeline.losses import Prediction, row_separable, tuned
from pipeline.losses.terms.absolute import absolute
from pipeline.losses.terms.nce import nce


@tuned(beta=[0.1, 1.0])
@row_separable
def nce_absolute(batch: Prediction, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    """The active and passive pair NCE + MAE (Ma et al. 2020): α nce + β absolute.

    `absolute` is twice the MAE of the authors' code, so β = 1 here is their β = 2.
    """
    return alpha * nce(batch) + beta * absolute(batch)
