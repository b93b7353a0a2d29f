"""A dataset's own test set."""

from collections.abc import Iterator
from itertools import repeat
from typing import override

from numpy import ndarray
from numpy.random import Generator

from pipeline.splitters import RowAttributes, Splitter


class PredefinedSplitter(Splitter):
    """Holds out the rows of the mask `is_held_out` in every split, one split per seed."""

    def __init__(self, split_count: int, is_held_out: ndarray) -> None:
        super().__init__(split_count)
        self.is_held_out = is_held_out

    @override
    def generate_splits(self, rows: RowAttributes, rng: Generator) -> Iterator[ndarray]:
        return repeat(self.is_held_out, self.split_count)

    @override
    def find_excluded_rows(self, rows: RowAttributes, is_held_out: ndarray) -> ndarray:
        """Exclude no other row: whoever made the test set chose what it shares with the rest."""
        return is_held_out.copy()
