"""The papers' claims, and the rules that give each a verdict.

The block `verdict_rules` of templates/sentences.j2 states these rules in the report.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from pandas import DataFrame, Series

from pipeline.analysis.comparisons import (
    compute_differences_from_reference,
    compute_objective_differences,
    compute_paired_differences,
    estimate_mean,
)
from pipeline.analysis.curves import compute_weight_shares
from pipeline.analysis.results import filter_ensembles_with_ce, filter_rows
from pipeline.analysis.statistics import (
    ALPHA,
    Estimate,
    apply_holm_correction,
    estimate_sample_mean,
    sum_estimates,
)
from pipeline.report.document import (
    BLANK,
    format_bounded_estimate,
    format_count,
    format_number,
    format_percent,
    format_with_interval,
)
from pipeline.report.report_data import ReportData
from pipeline.reproduction.published import (
    compute_published_difference,
    compute_published_mean,
    filter_paper_entries,
    get_published_accuracy,
    get_published_value,
)

REPRODUCED = "reproduced"
NOT_REPRODUCED = "not reproduced"
INCONCLUSIVE = "inconclusive"
NOT_RUN = "not run"
_VERDICTS_WORST_FIRST = [NOT_REPRODUCED, INCONCLUSIVE, REPRODUCED]
MAX_TIME_OVERHEAD_PERCENT = 10
ACCURACY_TOLERANCE_POINTS = 3  # sampling SST's test sets alone gives a margin of about 2


class ClaimResult(NamedTuple):
    """A claim's verdict and its evidence. The defaults describe a claim that was not run."""

    verdict: str = NOT_RUN
    published_text: str = BLANK
    measured_text: str = BLANK
    entries: DataFrame | None = None  # those that the verdict depends on
    estimate: Estimate = Estimate(np.nan, np.nan, 1)
    alpha: float = ALPHA  # of the interval that decides the verdict


def _select_verdict(*, is_confirmed: bool, is_refuted: bool) -> str:
    """Return the verdict. Refutation takes precedence."""
    if is_refuted:
        return NOT_REPRODUCED
    return REPRODUCED if is_confirmed else INCONCLUSIVE


def _evaluate_difference(
    difference: Estimate,
    published_difference: float,
    description: str,
    entries: DataFrame,
    alpha: float = ALPHA,
) -> ClaimResult:
    """Evaluate the claim that a difference is positive. `description` follows it in the texts."""
    low, high = difference.compute_interval(alpha)
    is_positive = low > 0
    is_refuted = not is_positive and published_difference > max(high, 0)
    verdict = _select_verdict(is_confirmed=is_positive, is_refuted=is_refuted)
    published_text = f"{published_difference:+.1f} {description}"
    measured_text = f"{format_with_interval(difference, alpha=alpha)} {description}"
    if alpha != ALPHA:
        measured_text += f", a {1 - alpha:.1%} interval"
    if is_positive and high < published_difference:
        measured_text += ", less than published"
    return ClaimResult(verdict, published_text, measured_text, entries, difference, alpha)


def _evaluate_beats_references(
    objective: str, references: list[str], report_data: ReportData
) -> ClaimResult:
    """Test `objective` against each reference with Bonferroni's correction; return the worst."""
    entries = filter_paper_entries(report_data.accuracy_entries, "cnn", model="static")
    results = []
    for reference in references:
        differences = compute_objective_differences(entries, objective, reference)
        if differences.empty:
            return ClaimResult()
        result = _evaluate_difference(
            estimate_mean(differences),
            compute_published_difference(differences, objective, reference),
            f"over {reference}",
            filter_rows(entries, objective=[objective, reference]),
            alpha=ALPHA / len(references),
        )
        results.append(result)
    return min(
        results,
        key=lambda result: (_VERDICTS_WORST_FIRST.index(result.verdict), result.estimate.mean),
    )


def _evaluate_beats_kim(report_data: ReportData) -> ClaimResult:
    """Test the ensemble's accuracy against the published accuracy of Kim (2014)."""
    entries = filter_paper_entries(report_data.accuracy_entries, "cnn", objective="ensemble")
    if entries.empty:
        return ClaimResult()
    kim_accuracy = compute_published_mean(entries, "kim")
    difference = estimate_mean(entries).subtract_constant(kim_accuracy)
    published_difference = compute_published_mean(entries, "ensemble") - kim_accuracy
    return _evaluate_difference(difference, published_difference, "over Kim", entries)


def _evaluate_largest_weight(report_data: ReportData) -> ClaimResult:
    """Test whether ce has the largest final weight in every entry of the ensemble."""
    entries = filter_paper_entries(report_data.entries, "cnn", objective="ensemble")
    ensembles = filter_ensembles_with_ce(entries)
    if ensembles.empty:
        return ClaimResult()
    ce_shares = []
    differences = []  # ce's share minus the largest other share
    for entry in ensembles.itertuples():
        final_shares = compute_weight_shares(entry.records)[:, -1]
        ce_index = entry.terms.index("ce")
        ce_share = final_shares[:, ce_index]
        largest_other_share = np.delete(final_shares, ce_index, axis=1).max(axis=1)
        ce_shares.append(ce_share)
        differences.append(estimate_sample_mean(ce_share - largest_other_share))
    p_values = apply_holm_correction([difference.p_value for difference in differences])
    means = np.array([difference.mean for difference in differences])
    largest_count = np.count_nonzero(means > 0)
    smaller_count = np.count_nonzero((means < 0) & (p_values < ALPHA))
    verdict = _select_verdict(
        is_confirmed=all(difference.compute_interval()[0] > 0 for difference in differences),
        is_refuted=bool(smaller_count),
    )
    # The experiments of a dataset share their initial λ, so their shares are summed by run.
    shares_by_dataset = Series(ce_shares).groupby(list(ensembles.dataset)).sum() / len(ensembles)
    mean_share = sum_estimates(list(map(estimate_sample_mean, shares_by_dataset)))
    measured_text = (
        f"largest in {largest_count} of {format_count(len(differences), 'experiment')}, "
        f"clearly not in {smaller_count}; mean share "
        f"{format_bounded_estimate(1, mean_share, '.2f')}"
    )
    return ClaimResult(verdict, "largest on every dataset", measured_text, entries, mean_share)


def _evaluate_time_overhead(report_data: ReportData) -> ClaimResult:
    """Test whether the ensemble's CPU time is within `MAX_TIME_OVERHEAD_PERCENT` of ce's."""
    entries = filter_paper_entries(report_data.entries, "cnn", objective=["ce", "ensemble"])
    if report_data.timing.empty or entries.objective.nunique() < 2:
        return ClaimResult()
    timed_entries = entries.merge(report_data.timing.rename(columns={"objective": "variant"}))
    seconds = timed_entries.pivot(index="dataset", columns="objective", values="seconds").dropna()
    if len(seconds.columns) < 2:
        return ClaimResult()
    ratios = np.divide(list(seconds.ensemble), list(seconds.ce))  # (dataset, epoch)
    overhead = estimate_sample_mean(100 * (ratios.mean(axis=0) - 1))  # each epoch is one sample
    low, high = overhead.compute_interval()
    verdict = _select_verdict(
        is_confirmed=high < MAX_TIME_OVERHEAD_PERCENT, is_refuted=low > MAX_TIME_OVERHEAD_PERCENT
    )
    published_ratios = [
        get_published_value("cnn", "table5", "ensemble", dataset=dataset)
        / get_published_value("cnn", "table5", "ce", dataset=dataset)
        for dataset in seconds.index
    ]
    published_text = f"{100 * (np.mean(published_ratios) - 1):+.1f} % over ce"
    measured_text = f"{format_with_interval(overhead)} % over ce"
    return ClaimResult(verdict, published_text, measured_text, timed_entries, overhead)


def _evaluate_noise_robustness(report_data: ReportData) -> ClaimResult:
    """Test whether the ensemble minus ce is larger at the highest noise rate than at the lowest."""
    entries = filter_paper_entries(
        report_data.accuracy_entries, "noise", objective=["ce", "ensemble"]
    )
    differences = compute_differences_from_reference(entries)
    min_rate = differences.noise.min()
    max_rate = differences.noise.max()
    gains = compute_paired_differences(
        filter_rows(differences, noise=max_rate),
        filter_rows(differences, noise=min_rate),
        on=["dataset"],
    )
    if gains.empty or min_rate == max_rate:
        return ClaimResult()
    signs = {
        (max_rate, "ensemble"): 1,
        (max_rate, "ce"): -1,
        (min_rate, "ensemble"): -1,
        (min_rate, "ce"): 1,
    }
    published_gain = sum(
        sign * get_published_value("noise", f"{rate:g}", objective, dataset=dataset) / len(gains)
        for (rate, objective), sign in signs.items()
        for dataset in gains.dataset
    )
    description = (
        f"more gain over ce at {format_percent(max_rate)} than at {format_percent(min_rate)}"
    )
    return _evaluate_difference(estimate_mean(gains), published_gain, description, entries)


def _evaluate_accuracy(dataset: str, report_data: ReportData) -> ClaimResult:
    """Test whether the ensemble with the static model reaches its published accuracy."""
    entries = filter_paper_entries(
        report_data.accuracy_entries, "cnn", model="static", objective="ensemble", dataset=dataset
    )
    if entries.empty:
        return ClaimResult()
    published_accuracy = get_published_accuracy(dataset)
    accuracy = estimate_mean(entries)
    low, high = accuracy.compute_interval()
    verdict = _select_verdict(
        is_confirmed=low >= published_accuracy - ACCURACY_TOLERANCE_POINTS,
        is_refuted=high < published_accuracy,
    )
    published_text = format_number(published_accuracy)
    return ClaimResult(
        verdict, published_text, format_bounded_estimate(100, accuracy), entries, accuracy
    )


BEATS_SINGLE_LOSSES = "The ensemble beats each single loss"
CE_IS_BEST = "Cross-entropy is the best single loss"
CE_HAS_LARGEST_WEIGHT = "Cross-entropy gets the largest weight"
_REACHES_SST1_ACCURACY = f"The ensemble reaches {get_published_accuracy('sst1')} on SST-1"
_REACHES_SST2_ACCURACY = f"The ensemble reaches {get_published_accuracy('sst2')} on SST-2"
_EVALUATORS: dict[str, Callable[[ReportData], ClaimResult]] = {
    BEATS_SINGLE_LOSSES: partial(
        _evaluate_beats_references, "ensemble", ["ce", "correntropy", "hinge"]
    ),
    "The ensemble beats Kim's CNN": _evaluate_beats_kim,
    CE_IS_BEST: partial(_evaluate_beats_references, "ce", ["correntropy", "hinge"]),
    CE_HAS_LARGEST_WEIGHT: _evaluate_largest_weight,
    "The ensemble costs little time": _evaluate_time_overhead,
    "The ensemble gains as label noise grows": _evaluate_noise_robustness,
    _REACHES_SST1_ACCURACY: partial(_evaluate_accuracy, "sst1"),
    _REACHES_SST2_ACCURACY: partial(_evaluate_accuracy, "sst2"),
}


def evaluate_claims(report_data: ReportData) -> DataFrame:
    """Evaluate every claim.

    Returns:
        The rows of claims.csv: `claim`, `verdict`, the texts `published`, `ours` and `caveats`, and
        the measured `estimate` with its interval from `low` to `high`.
    """
    rows = []
    for claim, evaluate in _EVALUATORS.items():
        result = evaluate(report_data)
        caveats = "" if result.entries is None else report_data.describe_caveats(result.entries)
        low, high = result.estimate.compute_interval(result.alpha)
        rows.append(
            {
                "claim": claim,
                "verdict": result.verdict,
                "published": result.published_text,
                "ours": result.measured_text,
                "caveats": caveats,
                "estimate": result.estimate.mean,
                "low": low,
                "high": high,
            }
        )
    return DataFrame(rows).round(3)
