from torch import Tensor

from pipeline.losses import Prediction, requires, row_separable, tuned


@tuned(power=[0.5, 1.0])
@requires("class_counts")
@row_separable
def weighted_ce(batch: Prediction, power: float = 1.0) -> Tensor:
    """ce times (1 / Cπ_t)^power. At 1 these are scikit-learn's "balanced" class weights."""
    class_weights = (batch.classes * batch.priors).pow(-power)
    return batch.select_true_class(class_weights) * batch.cross_entropy
