"""Every splitter partitions the rows; the grouped one also balances uneven groups."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.splitters import RowAttributes, create_splitter


def generate_masks(name, strata, group_ids, seed=0):
    splitter = create_splitter(name, 5)
    rng = np.random.default_rng(seed)
    rows = RowAttributes(np.array(strata), np.array(group_ids), np.zeros(len(strata)))
    return np.array(list(splitter.generate_splits(rows, rng)))


@pytest.mark.parametrize("name", ["stratified", "grouped"])
@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 40)), min_size=1, max_size=150))
def test_folds_partition_rows_and_keep_groups_whole(name, rows):
    strata, group_ids = np.transpose(rows)
    masks = generate_masks(name, strata, group_ids)
    assert (masks.sum(axis=0) == 1).all()
    assert masks[0].any()
    for mask in masks:
        assert set(group_ids[mask]).isdisjoint(group_ids[~mask])


def test_grouped_folds_have_equal_class_counts_without_groups():
    strata = np.repeat([0, 1, 2], [50, 25, 5])
    for mask in generate_masks("grouped", strata, range(80)):
        assert np.bincount(strata[mask]).tolist() == [10, 5, 1]


@pytest.mark.parametrize("seed", range(3))
def test_grouped_folds_have_similar_sizes_despite_large_groups(seed):
    group_ids = np.append(np.repeat([0, 1, 2], [600, 500, 300]), 3 + np.arange(3600))
    sizes = generate_masks("grouped", group_ids % 3, group_ids, seed).sum(axis=1)
    # With exact strata, the fold of the largest group has 600 + 300 + 300 rows, and three have 900.
    assert sizes.min() >= 850
    assert sizes.max() <= 1250


def test_grouped_folds_depend_on_seed():
    masks = [generate_masks("grouped", [0, 1] * 20, range(40), seed) for seed in (0, 0, 1)]
    assert (masks[0] == masks[1]).all()
    assert (masks[0] != masks[2]).any()
