"""The folds of a user's data, in which groups of rows may differ in size."""

import warnings
from collections.abc import Iterator
from typing import override

import numpy as np
from numpy import ndarray
from numpy.random import Generator
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from pipeline.splitters import RowAttributes, Splitter

BUNDLES_PER_FOLD = 20  # a group is large if it has more rows than one bundle


class GroupedSplitter(Splitter):
    """Balances the folds' rows and strata, and keeps each group whole.

    The fold nearest to the mean size comes first, since it serves as the validation set.
    """

    @override
    def generate_splits(self, rows: RowAttributes, rng: Generator) -> Iterator[ndarray]:
        strata, group_ids, _ = rows
        _, first_rows, groups, sizes = np.unique(
            group_ids, return_index=True, return_inverse=True, return_counts=True
        )
        bundle_count = BUNDLES_PER_FOLD * self.split_count
        is_large = sizes > max(1, len(strata) / bundle_count)
        if len(sizes) <= self.split_count or not is_large.any():
            folds = _assign_folds(strata[first_rows], self.split_count, rng)[groups]
        else:
            # StratifiedGroupKFold loops over groups in Python, so it gets small ones in bundles.
            bundles = _bundle_groups(strata[first_rows], bundle_count, self.split_count, rng)
            bundles[is_large] = -1 - np.flatnonzero(is_large)
            folds = _assign_folds(strata, self.split_count, rng, bundles[groups])
        fold_sizes = np.bincount(folds, minlength=self.split_count)
        for fold in np.lexsort([abs(fold_sizes - fold_sizes.mean()), fold_sizes == 0]):
            yield folds == fold


def _bundle_groups(strata: ndarray, bundle_count: int, min_count: int, rng: Generator) -> ndarray:
    """Return a bundle id per group. A stratum gets its share of bundles, `min_count` at least."""
    order = np.lexsort([rng.random(len(strata)), strata])
    counts = np.maximum(np.bincount(strata) * bundle_count // len(strata), min_count)
    bundles: ndarray = strata * bundle_count + np.argsort(order) % counts[strata]
    return bundles


def _assign_folds(
    strata: ndarray, fold_count: int, rng: Generator, group_ids: ndarray | None = None
) -> ndarray:
    """Return a fold index in `[0, fold_count)` per item. Equal `group_ids` share a fold."""
    if len(strata) <= fold_count:
        return rng.permutation(len(strata))
    if np.bincount(strata).max() < fold_count:
        # scikit-learn refuses this, so neighbouring strata merge into runs of `fold_count` items.
        strata = np.argsort(np.lexsort([rng.random(len(strata)), strata])) // fold_count
    splitter_class = StratifiedKFold if group_ids is None else StratifiedGroupKFold
    splitter = splitter_class(fold_count, shuffle=True, random_state=int(rng.integers(2**32)))
    folds = np.empty(len(strata), np.int64)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        warnings.filterwarnings("ignore", "The number of unique classes")
        for fold, (_, held_out) in enumerate(splitter.split(strata, strata, group_ids)):
            folds[held_out] = fold
    return folds
