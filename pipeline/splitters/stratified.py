"""The folds of the papers' grids."""

from collections.abc import Iterator
from typing import override

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from pipeline.splitters import RowAttributes, Splitter


class StratifiedSplitter(Splitter):
    """Assigns shuffled groups to the folds in turn, stratum by stratum, whatever their sizes.

    scikit-learn's `StratifiedKFold` gives other folds, and the published results rest on these.
    """

    @override
    def generate_splits(self, rows: RowAttributes, rng: Generator) -> Iterator[ndarray]:
        strata, group_ids, _ = rows
        _, first_rows, group_indices = np.unique(group_ids, return_index=True, return_inverse=True)
        order = rng.permutation(len(first_rows))
        order = order[np.argsort(strata[first_rows][order], kind="stable")]
        fold_by_group = np.empty(len(first_rows), np.int64)
        fold_by_group[order] = np.arange(len(first_rows)) % self.split_count
        folds = fold_by_group[group_indices]
        for fold in range(self.split_count):
            yield folds == fold
