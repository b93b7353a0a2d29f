"""The noise transition matrix of a run's training labels."""

import numpy as np
from numpy import ndarray
from threadpoolctl import threadpool_limits

from pipeline.inference.linear_model import select_linear_network
from pipeline.training.config import TransitionSource
from pipeline.training.context import RunContext
from pipeline.training.label_model import RidgeSmoother, compute_label_model_inputs

ANCHOR_SHARE = 0.2  # of the rows that have a class's label
MIN_ANCHOR_COUNT = 5


def get_transitions(context: RunContext, source: TransitionSource) -> ndarray:
    """Return the probabilities (true class, given label). A context computes them once."""
    if source not in context.transitions:
        rows = np.unique(context.train_rows)
        if source == "known":
            true_classes = context.dataset.get_true_targets()[rows]
        else:
            rows, true_classes = _select_anchor_rows(context, rows)
        counts = np.eye(context.class_count, dtype=np.float32)  # so that no label is impossible
        np.add.at(counts, (true_classes, context.targets[rows]), 1)
        context.transitions[source] = counts / counts.sum(axis=1, keepdims=True)
    return context.transitions[source]


def _select_anchor_rows(context: RunContext, rows: ndarray) -> tuple[ndarray, ndarray]:
    """Return those of `rows` that most clearly belong to a class, and those classes.

    An approximate leave-one-out ridge regression decides that, so a row's own label counts little.
    """
    network = select_linear_network(context.experiment.network)
    # Linear heads train together, on the context of an objective that may need no estimate.
    features = context.label_model_features or context.features
    inputs = compute_label_model_inputs(network, features, rows, context.class_count)
    labels = np.eye(context.class_count, dtype=np.float32)[context.targets[rows]]
    with threadpool_limits(1):
        scores = RidgeSmoother(inputs, rows).compute_scores(labels)[rows]
    second_scores, top_scores = np.partition(scores, -2, axis=1)[:, -2:].T
    order = np.argsort(second_scores - top_scores, kind="stable")
    classes = scores.argmax(axis=1)[order]
    anchor_counts = np.maximum(ANCHOR_SHARE * labels.sum(axis=0), MIN_ANCHOR_COUNT).astype(int)
    anchors = np.concatenate(
        [np.flatnonzero(classes == index)[:count] for index, count in enumerate(anchor_counts)]
    )
    return rows[order[anchors]], classes[anchors]
