"""Builds a trial's loss for one run."""

from pipeline.common.plugins import WEIGHTINGS, get_default_parameters, load_plugin
from pipeline.losses import EnsembleLoss
from pipeline.training.config import TrialConfig
from pipeline.training.context import RunContext
lazy from pipeline.training.transitions import get_transitions


def build_loss(
    trial: TrialConfig, context: RunContext, feature_count: int | None, row_count: int | None = None
) -> EnsembleLoss:
    """Return a new loss, with per-row state for `row_count` rows; by default the dataset's."""
    options = dict(trial.options)
    if "seed" in get_default_parameters(load_plugin(WEIGHTINGS, trial.weighting)):
        options["seed"] = int(context.create_rng("lambdas").integers(2**63))
    is_multi_label = not context.dataset.task_type.has_exclusive_classes
    if is_multi_label:  # no term has per-row state there, and `rows` gives the negatives
        row_count = len(context.train_rows)
    return EnsembleLoss(
        trial.terms,
        trial.weighting,
        trial.reduction,
        scale=trial.scale,
        class_counts=context.class_counts,
        rows=row_count or len(context.targets),
        features=feature_count,
        transitions=trial.transitions and get_transitions(context, trial.transitions),
        multi_label=is_multi_label,
        **options,
    )
