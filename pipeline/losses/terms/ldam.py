from torch import Tensor

from pipeline.losses import Prediction, requires, row_separable, tuned


@tuned(margin=[0.5, 3.0])
@requires("class_counts")
@row_separable
def ldam(batch: Prediction, margin: float = 0.5) -> Tensor:
    """LDAM (Cao et al. 2019): ce with the true class's score lowered in proportion to n_t^(-1/4).

    `margin` is the rarest class's. The authors' code also multiplies the scores by 30, since its
    scores are cosines; ours are not bounded.
    """
    margins = batch.class_counts.where(batch.class_counts > 0, float("inf")).pow(-0.25)
    offsets = margins * (-margin / margins.max())
    return batch.shifted(batch.one_hot * offsets).cross_entropy
