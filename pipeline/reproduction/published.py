"""The papers' published values, and the entries that are comparable with them."""

import math
import tomllib
from pathlib import Path
from typing import Literal

import numpy as np
from pandas import DataFrame

from pipeline.analysis.comparisons import compute_equal_dataset_weights
from pipeline.analysis.results import filter_rows

type Paper = Literal["cnn", "noise"]

PAPERS = tomllib.loads(Path(__file__).with_name("published.toml").read_text())
_PAPER_MODELS = {"cnn": ["rand", "static"], "noise": ["linear"]}
_PAPER_NOISE_RATES = {"cnn": [0.0], "noise": [0.0, 0.1, 0.3]}


def get_published_value(paper: Paper, *keys: str, dataset: str) -> float:
    """Return the value for `dataset` under `paper` and `keys` in published.toml; NaN if absent."""
    values = PAPERS[paper]
    for key in keys:
        values = values.get(key, {})
    values_by_dataset = dict(zip(PAPERS[paper]["datasets"], values, strict=False))
    return float(values_by_dataset.get(dataset, math.nan))


def get_published_accuracy(dataset: str, objective: str = "ensemble") -> float:
    """Return the static model's accuracy in Table 4 of the CNN paper.

    A dataset that trains on phrases has the value of its base dataset.
    """
    return get_published_value("cnn", "table4", objective, dataset=dataset.removesuffix("_phrases"))


def compute_published_difference(
    entries: DataFrame, objective: str, reference: str = "ce"
) -> float:
    """Average Table 4's `objective` minus `reference` over the datasets of `entries`."""
    differences = [
        get_published_accuracy(dataset, objective) - get_published_accuracy(dataset, reference)
        for dataset in entries.dataset
    ]
    return float(np.mean(differences))


def compute_published_mean(entries: DataFrame, source: str) -> float:
    """Average the row `source` of the CNN paper's Table 3 over the conditions of `entries`."""
    accuracies = [
        get_published_value("cnn", "table3", entry.model, source, dataset=entry.dataset)
        for entry in entries.itertuples()
    ]
    return float(compute_equal_dataset_weights(entries) @ accuracies)


def filter_paper_entries(entries: DataFrame, paper: Paper, **column_values: object) -> DataFrame:
    """Return the entries that repeat a condition of `paper` and match `column_values`."""
    paper_entries = filter_rows(
        entries,
        dataset=PAPERS[paper]["datasets"],
        is_user_dataset=False,
        model=_PAPER_MODELS[paper],
        noise=_PAPER_NOISE_RATES[paper],
    )
    first_kind = paper_entries.noise_kind[paper_entries.noise > 0][:1]
    paper_entries = filter_rows(paper_entries, noise_kind=["", *first_kind])
    return filter_rows(paper_entries, **column_values)
