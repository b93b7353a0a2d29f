import math

from torch import Tensor

from pipeline.losses import Prediction, row_separable, tuned
from pipeline.losses.terms.nce import nce

MIN_LOG_PROBABILITY = math.log(1e-7)


@tuned(beta=[0.5, 5.0])
@row_separable
def anl_ce(batch: Prediction, alpha: float = 5.0, beta: float = 5.0) -> Tensor:
    """Active negative loss (Ye et al. 2023): α nce + β (1 - m_t / Σ m_k), m = log p - log 1e-7.

    The authors add an L1 penalty on the model's weights, which a term cannot see.
    """
    margins = (batch.log_probs - MIN_LOG_PROBABILITY).clamp(min=0)
    true_margins = margins.gather(1, batch.targets[:, None]).squeeze(1)
    return alpha * nce(batch) + beta * (1 - true_margins / margins.sum(dim=1))
