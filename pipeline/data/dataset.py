"""A prepared dataset: targets and splits, stored with its texts."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy import ndarray
from pydantic import BaseModel

from pipeline.common import storage
from pipeline.data.corpus import Corpus
from pipeline.data.token_sequences import TokenSequences
from pipeline.splitters import RowAttributes
from pipeline.tasks import DEFAULT_TASK_TYPE, TaskType, load_task_type

TRAIN, VALIDATION, TEST, UNUSED = range(4)  # a row's role in a run
_ARRAY_FIELDS = (
    "targets",
    "row_numbers",
    "duplicate_ids",
    "group_ids",
    "roles",
    "true_targets",
    "times",
)


class DatasetMetadata(BaseModel):
    """What plans and reports need to know of a dataset."""

    name: str
    is_user_dataset: bool  # a user's file, not one of the benchmark's datasets
    is_leaked: bool = False  # it trains on parts of its test texts, on purpose
    task_type: str = DEFAULT_TASK_TYPE
    splitter: str = "stratified"  # of the folds and the validation sets
    group_column: str = ""
    time_column: str = ""
    split_notes: list[str] = []  # on those columns, for the answer
    tokeniser: str
    classes: list[str]
    class_counts: list[int]  # without a fixed test set's rows and their duplicates
    row_count: int  # of texts, as is `test_row_count`
    vocabulary_size: int
    mean_tokens: float
    duplicate_count: int
    near_duplicate_count: int = (
        0  # besides the exact duplicates; searched for only in a user's file
    )
    test_row_count: int  # 0 under cross-validation
    run_count: int
    round_count: int = 1  # how often the folds or seeds are repeated, each time with a new shuffle
    seed: int = 0  # from the texts, so that datasets draw independent random numbers
    checksum: str
    credit: str
    notes: list[str]

    @property
    def fold_count(self) -> int:
        """0 with a fixed test set."""
        return 0 if self.test_row_count else self.run_count // self.round_count

    @property
    def keeps_groups(self) -> bool:
        """Whether rows of one group share a fold. The papers' protocol may separate duplicates."""
        return self.is_user_dataset or self.load_task_type().row_unit == "token"

    def load_task_type(self) -> TaskType:
        """Return the task type, for this dataset's classes."""
        return load_task_type(self.task_type, self.classes)

    @property
    def is_time_ordered(self) -> bool:
        return self.splitter == "time_ordered"

    @property
    def trained_classes(self) -> list[str]:
        """The classes that a model outputs. Those that only test rows have follow in `classes`."""
        return self.classes[: np.count_nonzero(self.class_counts)]

    def format_summary(self) -> str:
        """Return one line with the dataset's sizes."""
        counts = f"task {self.task_type}, {self.row_count:,} rows, {len(self.classes):,} classes"
        counts += f", {self.duplicate_count:,} duplicates"
        if self.is_user_dataset:
            counts += f", {self.near_duplicate_count:,} near-duplicates"
        return f"{self.name}: {counts}, {self.vocabulary_size:,} words"


@dataclass(frozen=True)
class Dataset:
    """Every text's tokens, and every row's target and role in each run. A row may be a token."""

    metadata: DatasetMetadata
    tokens: TokenSequences
    targets: ndarray  # (row), in the task type's encoding
    row_numbers: ndarray  # (row), in its file, from 1
    duplicate_ids: ndarray  # (row), equal for duplicates and, in a user's file, near-duplicates
    group_ids: ndarray  # (row), equal for rows that are not independent: by source, or duplicates
    roles: ndarray  # (run, row)
    # (row), for a public dataset whose `targets` have real errors; else empty
    true_targets: ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    times: ndarray = field(default_factory=lambda: np.zeros(0))  # (row), or empty

    @cached_property
    def task_type(self) -> TaskType:
        return self.metadata.load_task_type()

    @cached_property
    def text_indices(self) -> ndarray:
        """The index (row) of each row's text."""
        lengths = self.tokens.lengths
        return np.arange(len(lengths)).repeat(lengths if self.task_type.row_unit == "token" else 1)

    @cached_property
    def is_text_start(self) -> ndarray:
        """Whether each row (row) is the first of its text."""
        return np.diff(self.text_indices, prepend=-1) > 0

    def count_texts(self, rows: ndarray) -> int:
        """Return the number of whole texts in `rows`, which are indices or a mask."""
        return int(self.is_text_start[rows].sum())

    @property
    def row_attributes(self) -> RowAttributes:
        """What splitters read."""
        group_ids = self.group_ids if self.metadata.keeps_groups else np.arange(len(self.targets))
        times = self.times if len(self.times) else np.zeros(len(self.targets))
        return RowAttributes(self.task_type.get_strata(self.targets), group_ids, times)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the rows, their tokens, their groups and their splits."""
        digest = hashlib.sha256(self.metadata.model_dump_json().encode())
        for name in _ARRAY_FIELDS:
            digest.update(getattr(self, name).tobytes())
        digest.update(self.tokens.tokens.tobytes() + self.tokens.offsets.tobytes())
        return digest.hexdigest()

    def get_rows(self, run_index: int, role: int) -> ndarray:
        """Return the indices of the rows that have `role` in this run."""
        return np.flatnonzero(self.roles[run_index] == role)

    def get_true_targets(self) -> ndarray:
        """Return the targets that a simulated review answers with."""
        return self.true_targets if len(self.true_targets) else self.targets

    def list_audited_rows(self) -> ndarray:
        """Return the rows outside a fixed test set, except those of a class that never trains."""
        is_in_test_set = (self.roles[0] == TEST) & bool(self.metadata.test_row_count)
        indicators = self.task_type.build_indicators(self.targets, len(self.metadata.classes))
        untrained_rows, _ = indicators[:, len(self.metadata.trained_classes) :].nonzero()
        has_untrained_class = np.isin(self.text_indices, self.text_indices[untrained_rows])
        return np.flatnonzero(~has_untrained_class & ~is_in_test_set)

    def list_final_training_rows(self) -> ndarray:
        """Return the audited rows, except the duplicates of a fixed test set's."""
        rows = self.list_audited_rows()
        test_rows = self.get_rows(0, TEST) if self.metadata.test_row_count else rows[:0]
        return rows[~np.isin(self.duplicate_ids[rows], self.duplicate_ids[test_rows])]

    def take_runs(self, run_count: int) -> Dataset:
        """Return the dataset with its first `run_count` runs: some seeds, or one round of folds."""
        metadata = self.metadata.model_copy(update={"run_count": run_count, "round_count": 1})
        return replace(self, metadata=metadata, roles=self.roles[:run_count])

    def find_overlap(self, run_index: int) -> ndarray:
        """Return a mask of the run's test rows whose text is a training or validation row too."""
        seen_ids = self.duplicate_ids[self.roles[run_index] < TEST]
        return np.isin(self.duplicate_ids[self.get_rows(run_index, TEST)], seen_ids)


def list_text_indices(task_type: TaskType, corpus: Corpus) -> ndarray:
    """Return the index (row) of each row's text."""
    indices = np.arange(len(corpus.texts))
    return indices.repeat(corpus.tokenized[0].lengths) if task_type.row_unit == "token" else indices


def save_dataset(path: Path, dataset: Dataset, corpus: Corpus) -> None:
    """Write the dataset with its texts and tokens, so that no experiment tokenizes them again."""
    tokens, vocabulary = corpus.tokenized
    arrays = {name: getattr(dataset, name) for name in _ARRAY_FIELDS}
    arrays |= {"tokens": tokens.tokens, "offsets": tokens.offsets}
    values = {"metadata": dataset.metadata.model_dump(), "texts": corpus.texts, "words": vocabulary}
    storage.write_arrays(path, arrays, values)


def load_dataset(path: Path) -> tuple[Dataset, Corpus]:
    """Read what `save_dataset` wrote."""
    arrays, values = storage.read_arrays(path)
    metadata = DatasetMetadata(**values["metadata"])
    tokens = TokenSequences(arrays.pop("tokens"), arrays.pop("offsets"))
    corpus = Corpus(values["texts"], metadata.tokeniser)
    corpus.tokenized = tokens, values["words"]
    return Dataset(metadata, tokens, **arrays), corpus
