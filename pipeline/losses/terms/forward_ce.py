from torch import Tensor

from pipeline.losses import Prediction, requires, row_separable


@requires("transitions")
@row_separable
def forward_ce(batch: Prediction) -> Tensor:
    """Forward correction (Patrini et al. 2017): -log Σ p_k T_kt, for the given label t."""
    log_transitions = batch.transitions.to(batch.scores).log().T[batch.targets]
    return -(batch.log_probs + log_transitions).logsumexp(dim=1)
