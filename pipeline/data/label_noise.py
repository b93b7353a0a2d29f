"""Chooses the rows that get artificial label noise."""

import numpy as np
from numpy import ndarray
from numpy.random import Generator
lazy import pandas as pd
lazy from scipy.sparse import csr_matrix

from pipeline.data.dataset import TEST, TRAIN, VALIDATION, Dataset
from pipeline.tasks import NoiseKind


def add_label_noise(
    dataset: Dataset, run_index: int, rate: float, kind: NoiseKind, rng: Generator
) -> ndarray:
    """Return all targets, with exactly `rate` of the run's training and validation labels wrong."""
    targets = dataset.targets.copy()
    if not rate:
        return targets
    class_count = len(dataset.metadata.trained_classes)
    if kind == "ambiguous":
        margin_ranks, confused_classes = _compute_naive_bayes_margins(dataset, run_index)
    for role in (TRAIN, VALIDATION):
        rows = dataset.get_rows(run_index, role)
        order = rng.permutation(len(rows))
        replacements = None
        if kind == "ambiguous":
            order = order[np.argsort(margin_ranks[rows[order]], kind="stable")]
            replacements = confused_classes[rows]
        targets[rows] = dataset.task_type.add_label_noise(
            targets[rows], order, rate, kind, class_count, rng, replacements
        )
    return targets


def _compute_naive_bayes_margins(dataset: Dataset, run_index: int) -> tuple[ndarray, ndarray]:
    """Score each training and validation row by naive Bayes, fitted on the other such rows.

    Returns:
        The margin of each row's class (row), as a quantile within that class so that every class
        loses the same share; and the most likely other class (row).
    """
    rows = np.flatnonzero(dataset.roles[run_index] < TEST)
    all_classes = dataset.task_type.get_strata(dataset.targets)
    classes = all_classes[rows]
    indices = np.arange(len(rows))
    bags = dataset.tokens.to_bags_of_words()
    has_word = csr_matrix((np.ones(len(bags.tokens), np.float32), bags.tokens, bags.offsets))[rows]
    has_word = has_word[:, np.unique(has_word.indices)]
    shape = len(rows), len(dataset.metadata.trained_classes)
    one_hot = csr_matrix((np.ones(len(rows), np.float32), (indices, classes)), shape)

    word_counts = (has_word.T @ one_hot).toarray() + 1
    class_totals = word_counts.sum(axis=0)
    log_likelihoods = has_word @ np.log(word_counts / class_totals)
    lengths = np.diff(has_word.indptr)
    entry_rows = np.repeat(indices, lengths)
    counts_without_row = word_counts[has_word.indices, classes[entry_rows]] - 1
    totals_without_row = (class_totals[classes] - lengths)[entry_rows]
    word_log_likelihoods = np.log(counts_without_row / totals_without_row)
    label_log_likelihoods = np.bincount(entry_rows, word_log_likelihoods, len(rows))

    log_likelihoods[indices, classes] = -np.inf
    margins = (label_log_likelihoods - log_likelihoods.max(axis=1)) / np.maximum(lengths, 1)
    margins_by_class = pd.Series(margins).groupby(classes)
    margin_ranks = np.zeros(len(all_classes))
    margin_ranks[rows] = (margins_by_class.rank() - 0.5) / margins_by_class.transform("size")
    confused_classes = all_classes.copy()
    confused_classes[rows] = log_likelihoods.argmax(axis=1)
    return margin_ranks, confused_classes
