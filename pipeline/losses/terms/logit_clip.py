import torch
from torch import Tensor

from pipeline.losses import Prediction, row_separable, tuned


@tuned(tau=[0.5, 1.5])
@row_separable
def logit_clip(batch: Prediction, tau: float = 1.5) -> Tensor:
    """LogitClip (Wei et al. 2023): ce, after scores with a norm above τ get the norm 1 / τ."""
    norms = torch.linalg.vector_norm(batch.scores, dim=1, keepdim=True)
    factors = torch.where(norms > tau, 1 / (tau * norms.clamp(min=tau)), 1)
    return Prediction(batch.scores * factors, batch.targets).cross_entropy
