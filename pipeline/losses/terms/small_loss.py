from torch import Tensor

from pipeline.losses import Prediction, requires, tuned

RAMP_SHARE = 10 / 200  # of the epochs, as in the authors' schedule
MAX_DROPPED_SHARE = 0.9


@tuned(factor=[0.5, 1.0])
@requires("class_counts", "transitions")
def small_loss(batch: Prediction, factor: float = 1.0) -> Tensor:
    """Small-loss selection, as in Co-teaching (Han et al. 2018) but with one network.

    It is the mean ce of a batch without its largest values. The dropped share rises from 0 to
    `factor` times the noise rate.
    """
    noise_rate = 1 - batch.priors.dot(batch.transitions.diagonal())
    progress = min(1, (batch.epoch - 1) / max(1, RAMP_SHARE * batch.epochs))
    losses = batch.cross_entropy
    dropped_share = (factor * progress * noise_rate).clamp(max=MAX_DROPPED_SHARE)
    is_kept = (
        losses.argsort(stable=True).argsort() < len(losses) - (dropped_share * len(losses)).round()
    )
    return losses * is_kept * (len(losses) / is_kept.sum().clamp(min=1).to(losses))
