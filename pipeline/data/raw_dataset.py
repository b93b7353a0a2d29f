"""A dataset as fetched: texts, labels and the roles that its makers defined."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from pipeline.common import storage
from pipeline.tasks import DEFAULT_TASK_TYPE, TextLabel

RawRow = tuple[str, TextLabel, int]  # text, label, role


class SplitColumns(BaseModel):
    """A user's columns that decide how the rows are split. An unused one has an empty name."""

    group_column: str = ""
    source_ids: list[int] = []  # (row); negative where the source is unknown
    time_column: str = ""
    times: list[float] = []  # (row)
    is_time_ordered: bool = False  # whether the user has asked to split by time
    notes: list[str] = []


class RawDataset(BaseModel):
    """The rows of a dataset, before they are tokenized and split."""

    rows: list[RawRow]
    numbers: list[int] = []  # each row's number among its file's data rows, for a user's files
    true_labels: list[TextLabel] = []  # of the first rows, if their labels have known errors
    tokeniser: str
    credit: str
    task_type: str = DEFAULT_TASK_TYPE
    is_user_dataset: bool = False
    is_leaked: bool = False
    split_columns: SplitColumns = SplitColumns()
    notes: list[str] = []

    def save(self, path: Path) -> None:
        storage.write_atomically(path, self.model_dump_json())

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())
