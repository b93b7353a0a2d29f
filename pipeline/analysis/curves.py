"""Validation scores and loss term weights as functions of the epoch."""

from typing import Literal

import numpy as np
import pandas as pd
from numpy import ndarray
from pandas import DataFrame, Series

from pipeline.analysis.results import filter_ensembles_with_ce
from pipeline.training.run_result import RunResult


def compute_mean_validation_curve(records: list[RunResult]) -> ndarray:
    """Return the validation score averaged over runs, shape (epoch,)."""
    curve: ndarray = _pad_curves(records, "dev").mean(axis=0)
    return curve


def compute_weight_shares(records: list[RunResult]) -> ndarray:
    """Return the loss term weights, shape (run, epoch, term), normalised to sum to 1 over terms."""
    weights = _pad_curves(records, "weights")
    shares: ndarray = weights / weights.sum(axis=2, keepdims=True)
    return shares


def _pad_curves(records: list[RunResult], field: Literal["dev", "weights"]) -> ndarray:
    """Return `field` as (run, epoch, ...). A run that stopped early repeats its last value."""
    curves = [getattr(run, field) for run in records]
    epoch_count = max(map(len, curves))
    return np.array([curve + curve[-1:] * (epoch_count - len(curve)) for curve in curves])


def build_epoch_table(entries: DataFrame) -> DataFrame:
    """Average the curves of each objective's entries.

    Returns:
        One row per `objective` and `epoch` (from 1), with `dev_score` and `ce_weight`. The latter
        is ce's share of the weight, and NaN unless the objective combines ce with other terms.
    """
    tables = []
    for objective, objective_entries in entries.groupby("objective", sort=False):
        validation_curves = list(map(compute_mean_validation_curve, objective_entries.records))
        ce_weight_curves = [
            compute_weight_shares(entry.records)[..., entry.terms.index("ce")].mean(axis=0)
            for entry in filter_ensembles_with_ce(objective_entries).itertuples()
        ]
        means = {
            "dev_score": _average_curves(validation_curves),
            "ce_weight": _average_curves(ce_weight_curves),
        }
        table = DataFrame(means).ffill()
        tables.append(table.assign(objective=objective, epoch=table.index + 1))
    return pd.concat(tables)[["objective", "epoch", "dev_score", "ce_weight"]]


def _average_curves(curves: list[ndarray]) -> Series:
    """Return the mean per epoch. A shorter curve repeats its last value."""
    return DataFrame(map(Series, curves)).ffill(axis=1).mean()
