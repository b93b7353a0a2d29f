"""Loss terms and their weightings, for any torch classifier. Needs torch alone."""

from pipeline.losses.decorators import requires, row_separable, takes_soft_targets, tuned
from pipeline.losses.ensemble import EnsembleLoss
from pipeline.losses.prediction import Prediction
from pipeline.losses.weighting import ValidationGuidedWeighting, Weighting

__all__ = [
    "EnsembleLoss",
    "Prediction",
    "ValidationGuidedWeighting",
    "Weighting",
    "requires",
    "row_separable",
    "takes_soft_targets",
    "tuned",
]
