"""Finds likely label errors without verified labels, from out-of-fold predictions."""

import numpy as np
from numpy import ndarray

from pipeline.tasks import TaskType
from pipeline.training.backends import create_backend
from pipeline.training.calibration import fit_temperature
from pipeline.training.config import TrialConfig
from pipeline.training.context import RunContext
from pipeline.training.search import LEARNING_RATE_FACTOR


def compute_audit_scores(context: RunContext) -> list[ndarray]:
    """Return the scores (test row, class) of linear heads with the task type's `audit_losses`.

    Their rate is low, so they are slow to learn wrong labels.
    """
    template: TrialConfig = context.experiment.trials[0]
    plain_fields = {"weighting": "fixed", "options": {}, "held_out": 0, "scale": "loss"}
    trial = template.with_learning_rate(template.train.lr / LEARNING_RATE_FACTOR)
    trials = [
        trial.model_copy(update=plain_fields | {"terms": {term: {}}})
        for term in context.dataset.task_type.audit_losses
    ]
    outputs = create_backend(context).train_runs(trials)
    return [output.scores for output in outputs if output.scores is not None]


def compute_audit_probabilities(task_type: TaskType, scores: ndarray, targets: ndarray) -> ndarray:
    """Return the mean calibrated probabilities (row, class) of `scores` (model, row, class)."""
    probabilities: ndarray = np.zeros_like(scores[0])
    for model_scores in scores:
        calibration = fit_temperature(task_type, model_scores, targets)
        probabilities += calibration.compute_probabilities(task_type, model_scores)
    probabilities /= len(scores)
    return probabilities


def rank_label_issues(context: RunContext, rows: ndarray) -> ndarray:
    """Return the sorted `rows` in the order of `compare`'s audit, the most doubtful first."""
    folds = context.create_fold_contexts(rows, rows)
    fold_scores = list(map(compute_audit_scores, folds))
    rows = np.concatenate([fold.test_rows for fold in folds])
    targets = context.targets[rows]
    scores = np.concatenate(fold_scores, axis=1)
    probabilities = compute_audit_probabilities(context.dataset.task_type, scores, targets)
    self_confidence = probabilities[np.arange(len(rows)), targets]
    return rows.take(np.argsort(self_confidence, kind="stable"))
