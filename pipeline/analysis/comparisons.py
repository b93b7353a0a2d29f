"""Means and paired differences of entries, and paired tests with Holm's correction."""

import numpy as np
from pandas import DataFrame, Series

from pipeline.analysis.results import CONDITION_COLUMNS, filter_rows
from pipeline.analysis.statistics import (
    ALPHA,
    Estimate,
    apply_holm_correction,
    estimate_mean_over_runs,
    sum_estimates,
)

_REFERENCE_COLUMNS = {
    "objective": "reference",
    "score": "reference_score",
    "pseudo_values": "reference_pseudo_values",
}


def compute_equal_dataset_weights(entries: DataFrame) -> Series:
    """Return a weight per entry. The weights sum to 1, and every dataset has the same total."""
    entry_counts = entries.groupby("dataset").dataset.transform("size")
    return 1 / (entries.dataset.nunique() * entry_counts)


def estimate_mean(entries: DataFrame, weights_conditions: bool = False) -> Estimate:
    """Estimate the mean of scores or of paired differences, with equal weight per dataset.

    Entries of one dataset share their test rows, so they are first averaged by round and row.
    With `weights_conditions` every entry has equal weight instead.
    """
    estimates = []
    for _, dataset_entries in entries.groupby("dataset", sort=False):
        pseudo_values = np.mean(list(dataset_entries.pseudo_values), axis=0)
        entry = dataset_entries.iloc[0]
        outcomes_per_row = 1.0
        if entry.task_type.outcome_noun == "token":
            outcomes_per_row = entry.test_rows * (entry.folds or 1) / pseudo_values.shape[1]
        estimate = estimate_mean_over_runs(pseudo_values, entry.run_ids, outcomes_per_row)
        estimate = estimate.limit_to_sample_size(dataset_entries.verified_sample_size.min())
        estimates.append(
            estimate.multiply_by_constant(len(dataset_entries) if weights_conditions else 1)
        )
    total_weight = len(entries) if weights_conditions else len(estimates)
    return sum_estimates(estimates).multiply_by_constant(1 / total_weight)


def estimate_entry_means(entries: DataFrame) -> list[Estimate]:
    """Estimate the score of each entry separately."""
    return [estimate_mean(entries.iloc[[index]]) for index in range(len(entries))]


def compute_paired_differences(
    entries: DataFrame, references: DataFrame, on: list[str] = CONDITION_COLUMNS
) -> DataFrame:
    """Subtract from each entry every entry of `references` that matches it in the columns `on`.

    Returns:
        One row per pair, with the columns of `entries`. `score` and `pseudo_values` are
        differences; `reference`, `reference_score` and `reference_pseudo_values` describe the entry
        that was subtracted.
    """
    references = references[[*on, *_REFERENCE_COLUMNS]].rename(columns=_REFERENCE_COLUMNS)
    pairs = entries.drop(columns=list(_REFERENCE_COLUMNS.values()), errors="ignore")
    pairs = pairs.merge(references, on=on)
    return pairs.assign(
        pseudo_values=pairs.pseudo_values - pairs.reference_pseudo_values,
        score=pairs.score - pairs.reference_score,
    )


def compute_differences_from_reference(entries: DataFrame, reference: str = "ce") -> DataFrame:
    """Return the paired differences of every other objective from `reference`."""
    references = filter_rows(entries, objective=reference)
    return compute_paired_differences(entries[entries.objective != reference], references)


def compute_objective_differences(
    entries: DataFrame, objective: str, reference: str = "ce"
) -> DataFrame:
    """Return `objective` minus `reference`, paired in each condition that has both."""
    return compute_paired_differences(
        filter_rows(entries, objective=objective), filter_rows(entries, objective=reference)
    )


def estimate_objective_difference(
    entries: DataFrame, objective: str, reference: str = "ce"
) -> Estimate:
    """Estimate the mean of `objective` minus `reference`. At least one condition must have both."""
    return estimate_mean(compute_objective_differences(entries, objective, reference))


def run_paired_tests(differences: DataFrame, by: list[str]) -> DataFrame:
    """Test whether the mean difference is 0 in each group of the columns `by`.

    Returns:
        The first row of each group, with `difference` (the mean difference as an `Estimate`),
        `score` (its mean), `entry_count`, `p_value` (Holm-adjusted over all groups), and `wins` and
        `loses` (whether the difference is significantly positive or negative).
    """
    groups = differences.groupby(by, sort=False)
    estimates = [estimate_mean(group) for _, group in groups]
    tests = groups.head(1).reset_index(drop=True)
    tests["difference"] = Series(estimates, dtype=object)
    tests["entry_count"] = groups.size().to_numpy()
    tests["score"] = [estimate.mean for estimate in estimates]
    tests["p_value"] = apply_holm_correction([estimate.p_value for estimate in estimates])
    is_significant = tests.p_value < ALPHA
    tests["wins"] = is_significant & (tests.score > 0)
    tests["loses"] = is_significant & (tests.score < 0)
    return tests


def run_tests_against_reference(entries: DataFrame, reference: str = "ce") -> DataFrame:
    """Run one paired test against `reference` per objective, pooled over all of `entries`."""
    return run_paired_tests(compute_differences_from_reference(entries, reference), ["objective"])


def run_dataset_pooled_tests(entries: DataFrame, reference: str = "ce") -> DataFrame:
    """Run one paired test against `reference` per model, noise condition and objective.

    Each test pools the datasets, except those that leak test data.
    """
    differences = compute_differences_from_reference(
        filter_rows(entries, is_leaked=False), reference
    )
    model_indices, _ = differences.model.factorize()
    order = np.lexsort([differences.noise, differences.noise_kind.factorize()[0], model_indices])
    return run_paired_tests(differences.iloc[order], ["model", "noise_title", "objective"])


def has_standard_errors(tests: DataFrame) -> bool:
    """Return whether every test has a standard error, which a single seed cannot give."""
    return not any(np.isnan(difference.standard_error) for difference in tests.difference)


def list_objectives_tied_with_best(entries: DataFrame) -> list[str]:
    """List the best objective of one condition and all that are not significantly worse.

    The best is selected after the fact, so Holm's correction covers every pair of objectives. The
    list is empty if there is only one seed.
    """
    pairs = compute_paired_differences(entries, entries)
    tests = run_paired_tests(pairs[pairs.objective < pairs.reference], ["objective", "reference"])
    if not has_standard_errors(tests):
        return []
    best_objective = entries.objective[entries.score.idxmax()]
    worse_objectives = set(filter_rows(tests, objective=best_objective, wins=True).reference)
    worse_objectives.update(filter_rows(tests, reference=best_objective, loses=True).objective)
    return [name for name in entries.objective if name not in worse_objectives]
