"""Reads a user's files or DataFrames for a comparison."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pandas import DataFrame, Series

from pipeline.common.errors import UserError
from pipeline.comparison.verified_table import VerifiedTable
from pipeline.data.raw_dataset import RawDataset
from pipeline.io.labels import normalize_label
from pipeline.io.raw_table import convert_to_text
from pipeline.io.user_dataset import DataSource, UserDatasetConfig, read_sources
from pipeline.predict import Label
from pipeline.tasks import list_label_names


class UserDataset(NamedTuple):
    """Labelled texts, with what a saved model needs to read and label more of them."""

    name: str
    raw: RawDataset
    text_column: str | int | list[str | int]
    labels_by_class: dict[str, Label]  # each class's label, of the type that a DataFrame held
    verified: VerifiedTable | None = None
    reading_options: dict[str, Any] | None = None  # how `evaluate` should read labels and groups

    @property
    def texts(self) -> list[str]:
        return [text for text, _, _ in self.raw.rows]


def read_user_data(data: DataSource, test: DataSource | None, **options: Any) -> UserDataset:
    """Read the training `data` and any `test` data. `options` are `UserDatasetConfig`'s fields."""
    name = _derive_dataset_name(data)
    settings = UserDatasetConfig(files=[name], **options)
    if test is None and settings.test_sheet is not None:
        raise UserError(f"--test-sheet {settings.test_sheet!r} needs a workbook as --test")
    sources = [data] if test is None else [data, test]
    raw, tables = read_sources(sources, settings)
    label_columns = [
        source.iloc[:, table.layout.columns["label"]]
        for source, table in zip(sources, tables, strict=True)
        if isinstance(source, DataFrame) and not table.layout.indicator_indices
    ]
    numeric_labels = _collect_numeric_labels(label_columns)
    class_names = {name for _, label, _ in raw.rows for name in list_label_names(label)}
    labels_by_class = {c: numeric_labels.get(normalize_label(c), c) for c in class_names}
    layout = tables[0].layout
    reading_options = settings.model_dump(mode="json", include={"drop_labels", "whole_labels"})
    reading_options |= {
        "label": layout.describe_labels(),
        "group": raw.split_columns.group_column,
    }
    return UserDataset(name, raw, layout.describe_text(), labels_by_class, None, reading_options)


def _derive_dataset_name(data: DataSource) -> str:
    stem = "data" if isinstance(data, DataFrame) else Path(Path(data).name.removesuffix(".gz")).stem
    return re.sub(r"\W+", "_", stem)[:40] or "data"


def _collect_numeric_labels(columns: Sequence[Series]) -> dict[str, Label]:
    """Return the numbers and booleans in `columns` by normalized label. The first use decides."""
    labels: dict[str, Label] = {}
    for column in columns:
        for value in column.explode().dropna():
            python_value = value.item() if isinstance(value, np.generic) else value
            if isinstance(python_value, int | float):
                labels.setdefault(normalize_label(convert_to_text(value)), python_value)
    return labels
