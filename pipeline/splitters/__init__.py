"""One file per way to hold rows out; `Splitter` is their contract."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from pipeline.common.plugins import SPLITTERS, load_plugin


class RowAttributes(NamedTuple):
    """What splitters read of each row."""

    strata: ndarray  # integers, whose distribution each split should have
    group_ids: ndarray  # equal for rows that must not be separated
    times: ndarray

    def take_rows(self, rows: ndarray) -> RowAttributes:
        """Return the attributes of `rows` alone."""
        return RowAttributes(*(values[rows] for values in self))


class Splitter(ABC):
    """Holds rows out: for test folds, for a validation set, and for the refit's folds alike."""

    def __init__(self, split_count: int) -> None:
        self.split_count = split_count

    @abstractmethod
    def generate_splits(self, rows: RowAttributes, rng: Generator) -> Iterator[ndarray]:
        """Yield up to `split_count` masks of held-out rows. With too few groups, some are empty."""

    def select_validation_rows(self, rows: RowAttributes, rng: Generator) -> ndarray:
        """Return a mask of about one in `split_count` rows."""
        return next(self.generate_splits(rows, rng))

    def find_excluded_rows(self, rows: RowAttributes, is_held_out: ndarray) -> ndarray:
        """Return a mask of the rows that must not train a model for these held-out rows."""
        return np.isin(rows.group_ids, rows.group_ids[is_held_out])


def create_splitter(name: str, split_count: int) -> Splitter:
    """Return the splitter in the file `name`."""
    splitter: Splitter = load_plugin(SPLITTERS, name, "Splitter")(split_count)
    return splitter
