"""The public datasets as DataFrames, the form in which a user passes data to `compare`."""

from pathlib import Path
from typing import Any

from pandas import DataFrame, Series

from pipeline.comparison.config import build_comparison_config
from pipeline.comparison.user_data import read_user_data
from pipeline.data.corpus import Corpus
from pipeline.data.dataset import TEST, TRAIN
from pipeline.data.download import fetch_file
from pipeline.data.prepare import prepare_dataset
from pipeline.data.sources import SOURCES
from pipeline.experiment.config_loader import load_config
from pipeline.experiment.context_loader import RunContextLoader
from pipeline.experiment.plan import resolve_experiments
from pipeline.training.context import RunContext


def fetch_source_file(name: str) -> Path:
    """Return the path of the file `name` of downloads.toml, from the mirror or the network."""
    return fetch_file(name, load_config().mirror)


def load_frames(name: str, max_row_count: int = 10_000) -> tuple[DataFrame, DataFrame | None]:
    """Return a sample of the training rows in their original order, and the test rows if any.

    Both have the columns `text` and `label`.
    """
    source = SOURCES[name]
    rows = source.parse(*map(fetch_source_file, source.files))
    frame = DataFrame(rows, columns=["text", "label", "role"])
    train, test = (frame.loc[frame.role == role, ["text", "label"]] for role in (TRAIN, TEST))
    train = train.sample(min(max_row_count, len(train)), random_state=0).sort_index()
    return train.reset_index(drop=True), test if len(test) else None


def load_true_labels(name: str) -> Series:
    """Return the true labels of all training rows of a dataset with real label noise."""
    true_label_source = SOURCES[name].true_labels
    assert true_label_source
    file, parse = true_label_source
    return Series([label for _, label, _ in parse(fetch_source_file(file))])


def create_long_texts(frame: DataFrame, row_count: int, texts_per_row: int) -> DataFrame:
    """Return `row_count` rows, each of which joins `texts_per_row` texts of one class."""
    labels = list(frame.label.sample(row_count, random_state=0))
    texts_by_label = dict(list(frame.text.groupby(frame.label)))
    texts = [
        " ".join(texts_by_label[label].sample(texts_per_row, replace=True, random_state=index))
        for index, label in enumerate(labels)
    ]
    return DataFrame({"text": texts, "label": labels})


def create_comparison_context(frame: DataFrame, grid: dict[str, Any]) -> tuple[RunContext, Corpus]:
    """Return the first fold's context of `compare`, and its texts. `grid` has one experiment."""
    data = read_user_data(frame, None)
    config, _ = build_comparison_config(data.name, [{"grid": grid}])
    dataset, corpus = prepare_dataset(data.name, data.raw, config.protocol)
    (experiment,) = resolve_experiments(config, {data.name: dataset.metadata})
    loader = RunContextLoader(lambda *_: (dataset, corpus))
    return loader.create_context(experiment), corpus
