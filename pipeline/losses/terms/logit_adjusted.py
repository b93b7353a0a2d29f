from torch import Tensor

from pipeline.losses import Prediction, requires, row_separable, takes_soft_targets, tuned


@tuned(tau=[0.5, 1.0])
@takes_soft_targets
@requires("class_counts")
@row_separable
def logit_adjusted(batch: Prediction, tau: float = 1.0) -> Tensor:
    """Logit adjustment (Menon et al. 2021): ce of s + τ log π. Predictions come from s alone."""
    return batch.shifted(tau * batch.priors.log()).cross_entropy
