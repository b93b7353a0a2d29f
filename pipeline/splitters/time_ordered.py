"""Tests on later rows than it trains on."""

from collections.abc import Iterator
from itertools import pairwise
from typing import override

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from pipeline.splitters import RowAttributes, Splitter

TESTED_SHARE = 0.5  # the latest rows


class TimeOrderedSplitter(Splitter):
    """Holds out consecutive periods, each with all earlier rows to train on.

    Rows of one time stay together, which scikit-learn's `TimeSeriesSplit` does not ensure. So there
    may be fewer than `split_count` periods.
    """

    @override
    def generate_splits(self, rows: RowAttributes, rng: Generator) -> Iterator[ndarray]:
        quantiles = np.linspace(1 - TESTED_SHARE, 1, self.split_count, endpoint=False)
        # Two earlier times are needed, to train on and to validate on.
        starts = np.unique(_find_start_times(rows.times, quantiles, min_earlier_count=2))
        for start, end in pairwise([*starts, np.inf]):
            yield (rows.times >= start) & (rows.times < end)

    @override
    def select_validation_rows(self, rows: RowAttributes, rng: Generator) -> ndarray:
        (start,) = _find_start_times(rows.times, np.array([1 - 1 / self.split_count]), 1)
        is_validation: ndarray = rows.times >= start
        return is_validation

    @override
    def find_excluded_rows(self, rows: RowAttributes, is_held_out: ndarray) -> ndarray:
        is_excluded = super().find_excluded_rows(rows, is_held_out)
        is_excluded |= rows.times >= rows.times[is_held_out].min(initial=np.inf)
        return is_excluded


def _find_start_times(times: ndarray, quantiles: ndarray, min_earlier_count: int) -> ndarray:
    """Return the time at each quantile, or a later one if too few distinct times precede it."""
    distinct_times = np.unique(times)
    if len(distinct_times) <= min_earlier_count:
        return np.full(len(quantiles), np.inf)
    starts: ndarray = np.quantile(times, quantiles, method="higher")
    return starts.clip(min=distinct_times[min_earlier_count])
