from torch import Tensor

from pipeline.losses import Prediction, requires, row_separable, tuned
from pipeline.losses.terms.gce import gce


@tuned(tau=[0.5, 1.0])
@requires("class_counts")
@row_separable
def adjusted_gce(batch: Prediction, q: float = 0.7, tau: float = 0.5) -> Tensor:
    """gce of s + τ log π, for labels that are both noisy and imbalanced."""
    return gce(batch.shifted(tau * batch.priors.log()), q)
