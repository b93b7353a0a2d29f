"""The statistics of a comparison, for its answer, tables and figures."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy import ndarray
from pandas import DataFrame, Series

from pipeline.analysis.comparisons import (
    compute_differences_from_reference,
    compute_paired_differences,
    estimate_entry_means,
    estimate_mean,
    run_paired_tests,
)
from pipeline.analysis.results import CONDITION_COLUMNS, ENTRY_KEY, filter_rows
from pipeline.analysis.statistics import Estimate, estimate_sample_mean
from pipeline.analysis.verified_scores import collect_verified_rows
from pipeline.common.plugins import METRICS, load_plugin
from pipeline.comparison.model_selection import get_most_frequent_trials, select_best_objective
from pipeline.report.report_data import ReportData
from pipeline.tasks import TaskType
from pipeline.training.config import TrialConfig

MIN_TEST_ROW_COUNT = 30  # with fewer, the intervals mean nothing
MISSED_CLASS_RECALL = 10  # percent; a class below it is reported as nearly never found
MIN_EFFECT_OF_INTEREST = 0.5  # points; a smaller difference is not worth more rows
LEARNING_Z_SCORE = 2.6  # standard errors above chance, for a one-sided p-value of 0.005


@dataclass
class Recommendation:
    """The objective to use with one model, at one noise rate."""

    selected: Series  # its entry, with a score that is free of selection bias
    reference: str | None  # ce; the runner-up on validation scores if ce is selected or absent
    difference: Estimate | None  # from the reference
    best_single_loss: Series | None  # the entry of the best objective that is no blend
    others_above_ce: DataFrame  # the tests of the other objectives that significantly beat ce
    varies_by_fold: bool  # whether other folds' selections changed the difference

    @property
    def verdict(self) -> str:
        """One of "wins", "loses", "unclear", "untested" (one seed) and "alone" (no reference)."""
        if self.difference is None:
            return "alone"
        if math.isnan(self.difference.standard_error):
            return "untested"
        low, high = self.difference.compute_interval()
        if low > 0:
            return "wins"
        return "loses" if high < 0 else "unclear"

    def estimate_required_rows(self, row_count: int) -> tuple[float, int]:
        """Return an effect of interest, and about how many test rows detect it with 80% power."""
        assert self.difference
        effect = max(abs(self.difference.mean), MIN_EFFECT_OF_INTEREST)
        three_rows = 3 * 100 / row_count  # no test detects less
        detectable = max(self.difference.compute_min_detectable_effect(), three_rows)
        required_count = row_count * max(detectable / effect, 1.4) ** 2
        return effect, int(float(f"{required_count:.2g}"))


class ComparisonAnalysis:
    """Selects the model and objective to keep, and tests it.

    Attributes:
        tests_against_ce: A paired test per model, noise rate and objective.
        selected: The selected configuration's entry, as a table of one row; `selected_entry` is it.
        score: Its test score.
        baseline_tests: A paired test of it against each baseline.
    """

    def __init__(self, report_data: ReportData) -> None:
        entries = report_data.entries
        self.report_data = report_data
        self.metadata = next(iter(report_data.metadata.values()))
        self.task_type = self.metadata.load_task_type()
        self.tests_against_ce = run_paired_tests(
            compute_differences_from_reference(entries), ENTRY_KEY
        )
        self.selected = select_best_objective(entries[entries.noise == entries.noise.min()])
        self.selected_entry: Series = self.selected.iloc[0]
        self.score = estimate_mean(self.selected)
        differences = compute_paired_differences(self.selected, report_data.baselines, ["noise"])
        self.baseline_tests = run_paired_tests(differences, ["reference"])
        self.test_row_count = self.metadata.test_row_count or self.metadata.row_count
        self.round_count, self.test_group_count = self.selected_entry.pseudo_values.shape
        self.has_verified_sample = math.isfinite(self.selected_entry.verified_sample_size)
        # A source has many texts, so a few sources still give an interval.
        first_round = self.selected_entry.records[: self.metadata.fold_count or 1]
        self.test_text_count = self.test_group_count
        if self.metadata.group_column:
            self.test_text_count = sum(len(np.unique(run.rows)) for run in first_round)
        self.is_too_small = self.test_text_count < MIN_TEST_ROW_COUNT

    @cached_property
    def recommendations(self) -> list[Recommendation]:
        """One per model and noise rate, the selected configuration's first."""
        groups = self.report_data.entries.groupby(["model", "noise"], sort=False)
        recommendations = [self._recommend_objective(entries) for _, entries in groups]
        return sorted(recommendations, key=lambda r: r.selected.name != self.selected_entry.name)

    def _recommend_objective(self, entries: DataFrame) -> Recommendation:
        selected = select_best_objective(entries)
        entry = selected.iloc[0]
        others = entries.drop(selected.index)
        references = filter_rows(others, objective="ce")
        if references.empty and len(others):
            selected = entries.loc[selected.index]
            references = others.loc[[others.dev.idxmax()]]
        single_losses = entries[entries.terms.map(len) > 0]
        wins = filter_rows(self.tests_against_ce, model=entry.model, noise=entry.noise, wins=True)
        recommendation = Recommendation(
            selected=entry,
            reference=None,
            difference=None,
            best_single_loss=select_best_objective(single_losses).iloc[0]
            if len(single_losses)
            else None,
            others_above_ce=wins[wins.objective != entry.objective].sort_values(
                "score", ascending=False
            ),
            varies_by_fold=False,
        )
        if len(references):
            recommendation.reference = references.objective.iloc[0]
            recommendation.difference = estimate_mean(
                compute_paired_differences(selected, references)
            )
            recommendation.varies_by_fold = abs(selected.score - entries.score).max() >= 0.05
        return recommendation

    def get_most_frequent_trial(self, entry: Series) -> TrialConfig:
        """Return the trial and rate that the runs of `entry` (no blend) chose most often."""
        (selection,) = get_most_frequent_trials(entry.records)
        condition = entry[CONDITION_COLUMNS].to_dict()
        runs = filter_rows(self.report_data.runs, objective=entry.variant, **condition)
        trial: TrialConfig = runs.trial[[run.trial == selection.trial for run in runs.record]].iloc[
            0
        ]
        return trial.with_learning_rate(selection.lr)

    @cached_property
    def outcomes(self) -> tuple[ndarray, ndarray]:
        """The selected configuration's test targets and predictions, over all its runs."""
        runs = self.selected_entry.records
        targets = np.concatenate([run.labels for run in runs])
        return targets, np.concatenate([run.predictions for run in runs])

    @cached_property
    def has_learned(self) -> bool:
        """Whether it is correct more often than the same predictions would be on other rows."""
        targets, predictions = self.outcomes
        # Rounds and duplicates repeat texts, so they add no evidence.
        text_count = sum(
            len(np.unique(run.rows)) or len(run.labels) for run in self.selected_entry.records
        )
        return _is_above_chance(
            self.task_type, targets, predictions, text_count / self.test_group_count
        )

    @property
    def has_learned_verified_labels(self) -> bool:
        """The same as `has_learned`, on the verified test rows alone."""
        if not self.has_verified_sample:
            return False
        indices, _, _ = collect_verified_rows(self.selected_entry.records)
        targets, predictions = self.outcomes
        return _is_above_chance(self.task_type, targets[indices], predictions[indices], 1)

    @property
    def latest_fold_score(self) -> float:
        """The selected configuration's score on the last fold, the latest if they are in order."""
        run = self.selected_entry.records[-1]
        metric = load_plugin(METRICS, self.selected_entry.metric)
        return self.task_type.compute_score(metric, run.labels, run.predictions)

    @cached_property
    def class_scores(self) -> DataFrame:
        """Per class: test `rows`, and `precision`, `recall` and `f1` in percent; worst first."""
        counts = DataFrame(self.task_type.count_outcomes(*self.outcomes)._asdict())
        table = DataFrame(
            {
                "name": Series(self.task_type.outcome_names),
                "rows": counts.labelled // self.round_count,
            }
        )
        table["precision"] = 100 * counts.right / counts.predicted
        table["recall"] = 100 * counts.right / counts.labelled
        table["f1"] = 200 * counts.right / (counts.labelled + counts.predicted)
        table["predicted"] = counts.predicted
        return table[table.rows > 0].sort_values(["f1", "rows"], ascending=[True, False])

    @property
    def missed_classes(self) -> DataFrame:
        """The rows of `class_scores` with a very low recall, of the classes that can be tested."""
        classes = self.class_scores.drop(self.untestable_classes.index)
        return classes[classes.recall < MISSED_CLASS_RECALL]

    @cached_property
    def untestable_classes(self) -> DataFrame:
        """Those whose rows are duplicates of one text, which no fold both trains and tests on."""
        classes = self.class_scores
        runs = self.selected_entry.records[: self.metadata.fold_count]
        if not runs or len(runs[0].groups) == 0 or self.metadata.is_time_ordered:
            return classes[:0]
        targets = np.concatenate([run.labels for run in runs])
        (labelled, *_), outcome_indices = self.task_type.count_row_outcomes(targets, targets)
        rows, class_indices = labelled[outcome_indices].nonzero()
        group_ids = np.concatenate([run.groups for run in runs])
        group_counts = Series(group_ids[rows]).groupby(class_indices).nunique()
        return classes[(group_counts[classes.index] == 1) & (classes.rows > 1)]

    @cached_property
    def score_table(self) -> DataFrame:
        """`Comparison.table`: every objective by validation score, and then the baselines."""
        entries = self.report_data.entries.sort_values("dev", ascending=False, kind="stable")
        entries = pd.concat(
            [entries.sort_values("noise", kind="stable"), self.report_data.baselines]
        )
        table = entries[["model", "noise", "objective", "dev", "score", "collapsed"]].copy()
        table.insert(
            5, "margin", [score.compute_margin() for score in estimate_entry_means(entries)]
        )
        tests = self.tests_against_ce
        differences = tests[["model", "noise", "objective"]].assign(lead=tests.score)
        intervals = [difference.compute_interval() for difference in tests.difference]
        differences[["low", "high"]] = np.reshape(intervals, (-1, 2))
        differences["p"] = tests.p_value
        table = table.merge(differences, how="left").reset_index(drop=True)
        return table[[*table.columns.drop("collapsed"), "collapsed"]]


def _is_above_chance(
    task_type: TaskType, targets: ndarray, predictions: ndarray, repetition_count: float
) -> bool:
    (labelled, _, right), outcome_indices = task_type.count_row_outcomes(targets, predictions)
    chance = task_type.count_outcomes(targets, predictions).predicted / len(targets)
    gain = estimate_sample_mean((right.sum(axis=1) - labelled @ chance)[outcome_indices])
    return bool(gain.mean > LEARNING_Z_SCORE * gain.standard_error * math.sqrt(repetition_count))
