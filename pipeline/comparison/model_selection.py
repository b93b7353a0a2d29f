"""Selects an objective on validation scores, and scores that selection without bias."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_low

import numpy as np
from numpy import ndarray
from pandas import DataFrame, Series

from pipeline.analysis.results import compute_row_pseudo_values
from pipeline.analysis.statistics import compute_jackknife_pseudo_values, estimate_sample_mean
from pipeline.common.plugins import METRICS, load_plugin
from pipeline.tasks import TaskType
from pipeline.training.blend import BLEND_SIZE
from pipeline.training.run_result import RunResult, SelectedTrial

# By which a loss must beat the blend. The best of many losses is about 2 ahead by chance alone.
MIN_Z_SCORE_OVER_BLEND = 3


class ValidationPredictions:
    """The validation predictions of several candidates, each concatenated over the same runs."""

    def __init__(
        self, runs_by_candidate: Sequence[list[RunResult]], task_type: TaskType, metric: str
    ) -> None:
        self.runs = runs_by_candidate[0]
        self.task_type = task_type
        self.metric = load_plugin(METRICS, metric)
        self.row_numbers = np.concatenate([run.dev_rows for run in self.runs])
        self.run_indices = np.repeat(
            np.arange(len(self.runs)), [len(r.dev_rows) for r in self.runs]
        )
        self.targets = np.concatenate([run.dev_labels for run in self.runs])
        self.predictions = [
            np.concatenate([run.dev_predictions for run in runs]) for runs in runs_by_candidate
        ]

    def find_usable_rows(self, run_index: int, is_time_ordered: bool) -> ndarray:
        """Return a mask of the validation rows that may select for one fold.

        One fold's validation rows are the others' test rows, so its own test rows are left out, and
        so are later rows. With verified labels, only its own run has seen none of the fold's.
        """
        mask: ndarray = ~np.isin(self.row_numbers, self.runs[run_index].rows)
        if any(run.verified for run in self.runs):
            mask &= self.run_indices == run_index
        elif is_time_ordered:
            mask &= self.run_indices <= run_index
        return mask

    def compute_score(self, candidate: int, mask: ndarray) -> float:
        """Return a candidate's score on the rows of `mask`."""
        return self.task_type.compute_score(
            self.metric, self.targets[mask], self.predictions[candidate][mask]
        )

    def is_better(self, candidate: int, reference: int, mask: ndarray, min_z_score: float) -> bool:
        """Return whether `candidate` beats `reference` by so many standard errors on `mask`."""
        values, reference_values = (
            compute_jackknife_pseudo_values(
                self.task_type, self.metric, self.targets[mask], self.predictions[i][mask]
            )
            for i in (candidate, reference)
        )
        # A text may be a validation text in several runs, and then counts once.
        differences = Series(values - reference_values)
        text_sums = differences.groupby([self.row_numbers[mask], self.run_indices[mask]]).sum()
        difference = estimate_sample_mean(text_sums.groupby(level=0).mean())
        return difference.mean > min_z_score * difference.standard_error


def select_best_objective(entries: DataFrame) -> DataFrame:
    """Return the entry with the best validation score, as a table of one row.

    Under cross-validation, each fold's part of the returned score comes from the entry that its
    usable validation rows select.
    """
    first = entries.iloc[0]
    validation = ValidationPredictions(list(entries.records), first.task_type, first.metric)
    selected = entries.iloc[
        [_select_entry(entries, validation, np.ones(len(validation.targets), bool))]
    ].copy()
    if first.folds:
        runs = []
        for run_index in range(len(first.records)):
            mask = validation.find_usable_rows(run_index, first.is_time_ordered)
            runs.append(entries.records.iloc[_select_entry(entries, validation, mask)][run_index])
        pseudo_values, _ = compute_row_pseudo_values(
            runs, validation.task_type, first.metric, first.folds
        )
        selected["pseudo_values"] = [pseudo_values]
        selected["score"] = pseudo_values.mean()
    return selected


def _select_entry(entries: DataFrame, validation: ValidationPredictions, mask: ndarray) -> int:
    """Return the index of the best entry on `mask`. A model's blend stays unless clearly beaten."""
    scores = [validation.compute_score(index, mask) for index in range(len(entries))]
    is_blend = entries.members.map(len).to_numpy() > 0
    finalists = []
    for indices in entries.groupby("model", sort=False).indices.values():
        best = max(indices, key=scores.__getitem__)
        blend = max(indices[is_blend[indices]], key=scores.__getitem__, default=best)
        is_clearly_better = blend == best or validation.is_better(
            best, blend, mask, MIN_Z_SCORE_OVER_BLEND
        )
        finalists.append(best if is_clearly_better else blend)
    return int(max(finalists, key=scores.__getitem__))


def get_most_frequent_trials(runs: list[RunResult]) -> list[SelectedTrial]:
    """Return the trial that `runs` chose most often, at its median rate; for a blend, several."""
    selections = [selection for run in runs for selection in run.chosen]
    if all(len(run.chosen) == 1 for run in runs):
        ((trial, _),) = Counter(selection.trial for selection in selections).most_common(1)
        return [SelectedTrial(trial, median_low(s.lr for s in selections if s.trial == trial))]
    members = []
    for (trial, lr), _ in Counter((s.trial, s.lr) for s in selections).most_common(BLEND_SIZE):
        total_weight = sum(s.weight for s in selections if (s.trial, s.lr) == (trial, lr))
        members.append(SelectedTrial(trial, lr, total_weight / len(runs)))
    return sorted(members)
