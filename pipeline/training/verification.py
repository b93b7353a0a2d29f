"""Corrects a run's labels from verified ones: a user's, or those of a simulated review."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from pipeline.data.sampling import draw_review_sample
from pipeline.inference.linear_model import select_linear_network
from pipeline.training.audit import rank_label_issues
from pipeline.training.context import CorrectedLabels, RunContext
from pipeline.training.label_model import compute_label_model_inputs, predict_true_labels

VERIFIED_ROW_WEIGHT = 10  # under the method "upweighted"


def apply_verified_labels(context: RunContext) -> RunContext:
    """Return `context` with the corrections that its experiment asks for, if any.

    No verified label of a validation or test row reaches the training rows' targets.
    """
    experiment = context.experiment
    if not experiment.uses_verified_labels:
        return context
    method = experiment.verification.method
    if method == "all_true":
        return replace(context, corrections=CorrectedLabels(context.dataset.get_true_targets()))
    if experiment.verified:
        verified_targets = np.full(len(context.given_targets), -1)
        for label in experiment.verified:
            verified_targets[label.row] = label.target
    else:
        verified_targets = _simulate_review(context)
    is_verified = verified_targets >= 0
    targets = np.where(is_verified, verified_targets, context.given_targets)
    if method == "audit":
        return replace(context, corrections=CorrectedLabels(targets))

    probabilities = _predict_true_label_probabilities(context, context.train_rows, verified_targets)
    # The controls are selected on the same corrected validation labels as the label model.
    relabelled_rows = [context.validation_rows]
    if method == "label_model":
        relabelled_rows.append(context.train_rows)
    if context.has_unreliable_test_labels:
        relabelled_rows.append(context.test_rows)
    rows = np.concatenate(relabelled_rows)
    rows = rows[~is_verified[rows]]
    targets[rows] = context.dataset.task_type.decode_predictions(probabilities[rows])
    if method == "label_model":
        return replace(context, corrections=CorrectedLabels(targets, probabilities))

    train_rows = context.train_rows[is_verified[context.train_rows]]
    if method == "upweighted":
        train_rows = np.append(context.train_rows, train_rows.repeat(VERIFIED_ROW_WEIGHT - 1))
    return replace(context, corrections=CorrectedLabels(targets, train_rows=train_rows))


def _simulate_review(context: RunContext) -> ndarray:
    """Return each row's true target where a review of the budget's size sees it, and else -1."""
    settings = context.experiment.verification
    true_targets = context.dataset.get_true_targets()
    rows = np.union1d(context.train_rows, context.validation_rows)
    verified_targets = np.full(len(true_targets), -1)
    if settings.method == "audit":
        reviewed = rank_label_issues(context, rows)[: settings.budget]
        verified_targets[reviewed] = true_targets[reviewed]
        return verified_targets
    rng = context.create_rng("review")
    budget = min(settings.budget, len(rows))
    for index, share in enumerate(np.array_split(range(budget), min(settings.rounds, budget))):
        probabilities = (
            _predict_true_label_probabilities(context, rows, verified_targets) if index else None
        )
        reviewed, _ = draw_review_sample(
            rows[verified_targets[rows] < 0], len(share), rng, probabilities
        )
        verified_targets[reviewed] = true_targets[reviewed]
    return verified_targets


def _predict_true_label_probabilities(
    context: RunContext, train_rows: ndarray, verified_targets: ndarray
) -> ndarray:
    network = select_linear_network(context.experiment.network)
    features = context.label_model_features
    inputs = compute_label_model_inputs(network, features, train_rows, context.class_count)
    return predict_true_labels(
        inputs, context.given_targets, context.class_count, train_rows, verified_targets
    )
