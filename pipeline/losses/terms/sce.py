from torch import Tensor

from pipeline.losses import Prediction, row_separable, tuned


@tuned(alpha=[0.1, 1.0])
@row_separable
def sce(batch: Prediction, alpha: float = 0.1, beta: float = 1.0, clip: float = 4.0) -> Tensor:
    """Symmetric cross-entropy (Wang et al. 2019): α ce + β clip (1 - p_t).

    `clip` stands for -log 0. The paper has 4, and its authors' code 9.21.
    """
    return alpha * batch.cross_entropy + clip * beta * batch.miss
