"""The guide's analysis: groups entries by data type and selects a loss for each scenario."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import pandas as pd
from pandas import DataFrame, Series

from pipeline.analysis.comparisons import (
    compute_paired_differences,
    estimate_mean,
    estimate_objective_difference,
    run_tests_against_reference,
)
from pipeline.analysis.results import (
    CONDITION_COLUMNS,
    ENTRY_KEY,
    filter_rows,
    select_entries_by_validation,
    select_objective_by_validation,
)
from pipeline.analysis.statistics import ALPHA, Estimate, apply_holm_correction
from pipeline.report.document import format_parameters
from pipeline.report.report_data import ReportData
from pipeline.reproduction.published import PAPERS

METRICS = ("accuracy", "macro_f1")
# `blend` was developed on these datasets, and `adaptive` on two of them.
DEVELOPMENT_DATASETS = ["mr", "trec", "sst2", "noisy_ag", "goemotions"]

CLEAN = "Clean"
UNIFORM_NOISE = "Random noise"
AMBIGUOUS_NOISE = "Noise on hard texts"
REAL_NOISE = "Real noise"
IMBALANCED = "Imbalanced"
GROUPS = (CLEAN, UNIFORM_NOISE, AMBIGUOUS_NOISE, REAL_NOISE, IMBALANCED)
_GROUP_BY_DATASET = (
    dict.fromkeys(PAPERS["cnn"]["datasets"], CLEAN)
    | dict.fromkeys(["noisy_ag", "hausa", "yoruba"], REAL_NOISE)
    | dict.fromkeys(["goemotions", "clinc150", "reuters"], IMBALANCED)
)
SCENARIOS = (  # description, group and metric of each row of the guide's first table
    ("Clean labels", CLEAN, "accuracy"),
    ("30% of labels wrong at random", UNIFORM_NOISE, "accuracy"),
    ("30% wrong, on the hardest texts", AMBIGUOUS_NOISE, "accuracy"),
    ("Crowd or rule labels, every text counts alike", REAL_NOISE, "accuracy"),
    ("Crowd or rule labels, every class counts alike", REAL_NOISE, "macro_f1"),
    ("Unequal classes, every text counts alike", IMBALANCED, "accuracy"),
    ("Unequal classes, every class counts alike", IMBALANCED, "macro_f1"),
)


@dataclass(frozen=True)
class Recommendation:
    """The loss to use in one scenario.

    Attributes:
        scenario: The scenario's description.
        entries: The scenario's entries, for every objective.
        selected_objective: The objective with the best mean validation score.
        parameters: Its most frequently selected parameters, as text.
        differences: Each objective's mean test difference from ce, except the blends'.
        best_on_test: The paired test of the largest difference, Holm-corrected over objectives.
        is_significant: Whether `selected_objective` beats ce, Holm-corrected over scenarios.
    """

    scenario: str
    entries: DataFrame
    selected_objective: str
    parameters: str
    differences: dict[str, Estimate]
    best_on_test: Series
    is_significant: bool = False

    @property
    def difference(self) -> Estimate:
        """The mean test difference of `selected_objective` from ce."""
        return self.differences[self.selected_objective]

    @property
    def recommended_objective(self) -> str:
        """`selected_objective` if it beats ce, else ce. Test rows confirm but never select."""
        return self.selected_objective if self.is_significant else "ce"


class Risk(NamedTuple):
    """A setting in which an objective is significantly worse than ce."""

    difference: Estimate
    entries: DataFrame
    setting: str  # as in "with lstm on trec"


class GuideAnalysis:
    """Caches the results that the guide's text, tables and figures share."""

    def __init__(self, report_data: ReportData) -> None:
        self.report_data = report_data

    @cached_property
    def entries_by_metric(self) -> dict[str, DataFrame]:
        """The entries of the `hybrid` model, scored in each of `METRICS`, with a `group` column."""
        return {metric: self._select_hybrid_entries(metric) for metric in METRICS}

    def _select_hybrid_entries(self, metric: str) -> DataFrame:
        """Take the entries tuned for `metric` where they exist, else those tuned for accuracy."""
        entries = self.report_data.rescore_entries(metric)
        entries["tuning_metric"] = self.report_data.entries.metric
        entries = entries[entries.model.str.startswith("hybrid")]
        entries = filter_rows(entries, tuning_metric=["accuracy", metric])
        entries["group"] = entries.dataset.map(_GROUP_BY_DATASET)
        entries.loc[entries.noise > 0, "group"] = UNIFORM_NOISE
        entries.loc[entries.grid == "ambiguous", "group"] = AMBIGUOUS_NOISE
        is_tuned = entries.tuning_metric == metric
        has_tuned_entries = is_tuned.groupby([entries.group, entries.dataset]).transform("any")
        return entries[is_tuned | ~has_tuned_entries]

    @cached_property
    def recommendations(self) -> list[Recommendation]:
        """One recommendation per item of `SCENARIOS`."""
        candidates = [self._build_recommendation(*scenario) for scenario in SCENARIOS]
        p_values = apply_holm_correction([item.difference.p_value for item in candidates])
        return [
            replace(candidate, is_significant=p_value < ALPHA and candidate.difference.mean > 0)
            for candidate, p_value in zip(candidates, p_values, strict=True)
        ]

    def _build_recommendation(self, scenario: str, group: str, metric: str) -> Recommendation:
        entries = filter_rows(self.entries_by_metric[metric], group=group)
        loss_entries = _exclude_blends(entries)
        objective = select_objective_by_validation(loss_entries)
        parameters = self._format_modal_parameters(filter_rows(entries, objective=objective))
        tests = run_tests_against_reference(loss_entries)
        differences = dict(zip(tests.objective, tests.difference, strict=True))
        differences["ce"] = estimate_objective_difference(entries, "ce")  # ce can be selected too
        best_on_test = tests.loc[tests.score.idxmax()]
        return Recommendation(scenario, entries, objective, parameters, differences, best_on_test)

    def _format_modal_parameters(self, entries: DataFrame) -> str:
        """Format the loss parameters that the runs of `entries` selected most often."""
        runs = entries[ENTRY_KEY].merge(self.report_data.runs)
        return str(runs.trial.map(lambda trial: format_parameters(trial.terms)).mode()[0])

    def find_risks(self, objective: str) -> Iterator[Risk]:
        """Yield the worst significant deficit against ce with `hybrid`, then with other models."""
        hybrid_risks = []
        for recommendation in self.recommendations:
            entries = recommendation.entries
            setting = f"if {entries.group.iloc[0].lower()}"
            hybrid_risks.append(Risk(recommendation.differences[objective], entries, setting))
        tests = filter_rows(self.transfer_tests, objective=objective)
        tests = tests[tests.model != "hybrid"]
        other_model_risks = [
            Risk(group.difference.iloc[0], group, f"with {model} on {dataset}")
            for (model, dataset), group in tests.groupby(["model", "dataset"])
        ]
        for risks in (hybrid_risks, other_model_risks):
            significant_risks = [
                risk for risk in risks if risk.difference.compute_interval()[1] < 0
            ]
            if significant_risks:
                yield min(significant_risks, key=lambda risk: risk.difference.mean)

    def select_safe_objective(self, objective: str) -> str:
        """Return `objective` if other models were trained with it and none did worse, else ce."""
        tests = filter_rows(self.transfer_tests, objective=objective)
        upper_bounds = [d.compute_interval()[1] for d in tests.difference[tests.model != "hybrid"]]
        return objective if upper_bounds and min(upper_bounds) >= 0 else "ce"

    def estimate_model_gain(self, recommendation: Recommendation) -> Estimate | None:
        """Estimate `hybrid` minus `ngrams`, both with ce, in the conditions of a scenario."""
        ce_entries = filter_rows(recommendation.entries, objective="ce")
        rescored = self.report_data.rescore_entries(ce_entries.metric.iloc[0])
        on = ["dataset", "noise", "noise_kind"]
        gains = compute_paired_differences(ce_entries, filter_rows(rescored, model="ngrams"), on)
        return estimate_mean(gains) if len(gains) else None

    def _match_hybrid_entries(self, entries: DataFrame) -> DataFrame:
        """Return the `hybrid` entries with the datasets, noise and metrics of `entries`."""
        hybrid_entries = pd.concat(self.entries_by_metric.values())
        conditions = entries[["dataset", "noise", "noise_kind", "metric"]].drop_duplicates()
        return conditions.merge(hybrid_entries)

    @cached_property
    def model_gains(self) -> DataFrame:
        """Paired differences per dataset without added noise: `hybrid` minus `ngrams`, with ce."""
        ngram_entries = filter_rows(self.report_data.entries, model="ngrams", noise=0)
        ce_entries = filter_rows(self._match_hybrid_entries(ngram_entries), objective="ce")
        return compute_paired_differences(ce_entries, ngram_entries, on=["dataset"])

    @cached_property
    def loss_gains(self) -> DataFrame:
        """Paired differences in the conditions of `model_gains`: the selected loss minus ce."""
        ngram_entries = filter_rows(self.report_data.entries, model="ngrams", noise=0)
        entries = self._match_hybrid_entries(ngram_entries)
        ce_entries = filter_rows(entries, objective="ce")
        return compute_paired_differences(_select_loss_per_condition(entries), ce_entries)

    @cached_property
    def transfer_tests(self) -> DataFrame:
        """Paired tests against ce of the objectives that other models rerun, `hybrid` first.

        Holm's correction applies within each dataset and model.
        """
        entries = self.report_data.entries
        other_entries = entries[entries.grid.str.startswith("carry")]
        hybrid_entries = self._match_hybrid_entries(other_entries).assign(model="hybrid")
        hybrid_entries = filter_rows(hybrid_entries, objective=list(other_entries.objective))
        entries = pd.concat([hybrid_entries, other_entries], ignore_index=True)
        groups = entries.groupby(["dataset", "model"], sort=False)
        return pd.concat(
            [run_tests_against_reference(group) for _, group in groups], ignore_index=True
        )


def _exclude_blends(entries: DataFrame) -> DataFrame:
    """Keep the objectives that can train any network, which a blend cannot."""
    return entries[~entries.objective.isin(["blend", "blend_ce"])]


def _select_loss_per_condition(entries: DataFrame) -> DataFrame:
    return select_entries_by_validation(_exclude_blends(entries), CONDITION_COLUMNS)


def estimate_gain_over_selection(entries: DataFrame, objective: str) -> Estimate:
    """Estimate `objective` minus each condition's best loss by validation score."""
    objective_entries = filter_rows(entries, objective=objective)
    selected_entries = _select_loss_per_condition(entries)
    return estimate_mean(compute_paired_differences(objective_entries, selected_entries))


def estimate_gap_to_oracle(entries: DataFrame, objective: str) -> Estimate:
    """Estimate each condition's best single loss by test score, minus `objective`."""
    single_losses = entries[entries.terms.map(len) == 1]
    best_entries = single_losses.loc[
        single_losses.groupby(CONDITION_COLUMNS, sort=False).score.idxmax()
    ]
    objective_entries = filter_rows(entries, objective=objective)
    return estimate_mean(compute_paired_differences(best_entries, objective_entries))


def filter_by_development(entries: DataFrame, *, is_development: bool) -> DataFrame:
    """Return the entries of `DEVELOPMENT_DATASETS`, or of all other datasets."""
    return entries[entries.dataset.isin(DEVELOPMENT_DATASETS) == is_development]
