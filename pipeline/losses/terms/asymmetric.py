from torch import Tensor

from pipeline.losses import Prediction, row_separable, tuned


@tuned(gamma=[1.0, 4.0])
@row_separable
def asymmetric(batch: Prediction, gamma: float = 4.0, margin: float = 0.05) -> Tensor:
    """Asymmetric loss (Ridnik et al. 2021): -log p of a label that applies, else -q^γ log(1 - q).

    q is max(p - margin, 0), so easy negatives count for nothing, and a missing label's loss is
    bounded.
    """
    shifted = (batch.negative_probs - margin).clamp(1e-8, 1 - 1e-6)
    return batch.positive_cross_entropy - (shifted.pow(gamma) * (1 - shifted).log()).sum(dim=1)
