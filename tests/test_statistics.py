"""Estimators, checked against SciPy, scikit-learn, hand calculations and simulations."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import accuracy_score, balanced_accuracy_score, f1_score

from pipeline.analysis.results import compute_row_pseudo_values
from pipeline.analysis.statistics import (
    Estimate,
    apply_holm_correction,
    compute_jackknife_pseudo_values,
    estimate_mean_over_runs,
    estimate_sample_mean,
    sum_estimates,
)
from pipeline.common.plugins import METRICS, list_plugins, load_plugin
from pipeline.metrics import Counts
from pipeline.tasks import load_task_type

SIMULATION_COUNT = 2000
TASK_TYPE = load_task_type("single_label")


def test_sample_mean_matches_scipy_t_test():
    values = [0.5, 2, 1.5, -0.25, 3]
    expected = stats.ttest_1samp(values, 0)
    estimate = estimate_sample_mean(values)
    assert estimate.p_value == pytest.approx(expected.pvalue)
    assert estimate.compute_interval() == pytest.approx(tuple(expected.confidence_interval()))


def test_difference_of_sample_means_matches_welch_t_test():
    first = np.array([1.0, 4, 2, 8])
    second = np.array([0.5, 0.7, 0.1])
    expected = stats.ttest_ind(first, second, equal_var=False)
    difference = sum_estimates([estimate_sample_mean(first), estimate_sample_mean(-second)])
    assert difference.p_value == pytest.approx(expected.pvalue)


def estimate_mean_over_seeds(values):
    """Estimate the mean of `values`, shape (seed, row), on a fixed test set."""
    return estimate_mean_over_runs(values, np.indices(values.shape)[0])


def test_variance_components_match_hand_calculation():
    # Row means 1 and 5 give a variance of 8/2. Seed means 2 and 4 give 2/2, none of it row noise.
    # Values are scaled by 100, since the standard error's lower bound would apply otherwise.
    estimate = estimate_mean_over_seeds(100 * np.array([[0.0, 4], [2, 6]]))
    estimate = estimate.multiply_by_constant(0.01)
    actual = estimate.mean, estimate.standard_error**2, estimate.degrees_of_freedom
    assert actual == pytest.approx((3, 5, 1.4286), abs=1e-3)
    # Row noise explains the same seed means here, so only the sampling variance remains.
    estimate = estimate_mean_over_seeds(100 * np.array([[2.0, 2], [0, 8]]))
    assert estimate.standard_error == pytest.approx(200)
    # Folds with equal means also leave only the sampling variance.
    values = np.array([[100.0, 0, 0, 0] * 4])
    estimate = estimate_mean_over_runs(values, np.array([[0] * 8 + [1] * 8]))
    actual = estimate.standard_error, estimate.degrees_of_freedom
    assert actual == pytest.approx((stats.sem(values[0]), 15))


def test_single_seed_or_zero_differences_give_p_value_of_one():
    assert estimate_mean_over_seeds(np.ones((1, 50))).p_value == 1
    assert estimate_mean_over_seeds(np.zeros((3, 50))).p_value == 1


def test_duplicate_texts_count_as_one_row():
    def compute_standard_error(copy_count):
        labels = np.zeros(40 * copy_count, int)
        rows = np.arange(40 * copy_count)
        runs = [
            SimpleNamespace(
                run=run,
                rows=rows,
                groups=rows % 40,
                labels=labels,
                predictions=rows % 2,
                verified=[],
            )
            for run in range(2)
        ]
        return estimate_mean_over_runs(
            *compute_row_pseudo_values(runs, TASK_TYPE, "accuracy", 0)
        ).standard_error

    assert compute_standard_error(3) == pytest.approx(compute_standard_error(1))


def test_holm_correction_matches_hand_calculation():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


ORACLES = {
    "accuracy": accuracy_score,
    "macro_f1": partial(f1_score, average="macro"),
    "balanced_accuracy": balanced_accuracy_score,
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ORACLES)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 5)), min_size=2, max_size=9))
def test_metrics_and_their_jackknife_match_scikit_learn(name, rows):
    labels, predictions = np.array(rows, np.uint16).T
    oracle = ORACLES[name]
    pseudo_values = compute_jackknife_pseudo_values(
        TASK_TYPE, load_plugin(METRICS, name), labels, predictions
    )
    assert pseudo_values.mean() == pytest.approx(100 * oracle(labels, predictions), abs=1e-5)
    leave_one_out_scores = [
        100 * oracle(*np.delete(rows, index, axis=0).T) for index in range(len(rows))
    ]
    expected_error = np.sqrt((len(rows) - 1) * np.var(leave_one_out_scores))
    assert estimate_sample_mean(pseudo_values).standard_error == pytest.approx(
        expected_error, abs=1e-5
    )


@pytest.mark.parametrize("name", list_plugins(METRICS))
def test_metric_scores_batches_and_gives_100_for_perfect_predictions(name):
    metric = load_plugin(METRICS, name)
    labels = np.array([0, 0, 1, 2])
    correct_counts = TASK_TYPE.count_outcomes(labels, labels)
    incorrect_counts = TASK_TYPE.count_outcomes(labels, labels[::-1])
    scores = metric(Counts(*map(np.stack, zip(correct_counts, incorrect_counts, strict=True))))
    assert scores.tolist() == [100, metric(incorrect_counts)]
    assert scores[1] < 100


def test_minimum_detectable_effect_has_80_percent_power():
    effect = Estimate(0, 1, 30).compute_min_detectable_effect()
    assert stats.nct.sf(stats.t.isf(0.025, 30), 30, effect) == pytest.approx(0.8, abs=0.01)


CLASS_PRIORS = [0.5, 0.25, 0.15, 0.1]
RUN_STD_POINTS = 0.4  # the standard deviation of a run's accuracy
POINTS_PER_MARGIN_UNIT = 23


def simulate_difference(rng, metric, row_count, round_count, fold_count, true_difference=0.0):
    """Estimate the difference between two simulated losses.

    Both are correct on 84% of rows. They disagree on 9%, through effects of the row, effects of the
    run and independent noise. The second is worse by `true_difference` points of accuracy.
    """
    labels = rng.choice(4, row_count, p=CLASS_PRIORS)
    shared_margins = rng.normal(1.05, 1, row_count)
    wrong_labels = (labels + rng.integers(1, 4, row_count)) % 4
    runs_per_round = max(fold_count, 1)
    run_ids = np.indices((round_count, row_count))[0] * runs_per_round
    run_ids += [rng.permutation(row_count) % runs_per_round for _ in range(round_count)]
    pseudo_values = []
    for deficit in (0, true_difference):
        run_effects = rng.normal(-deficit, RUN_STD_POINTS, run_ids.max() + 1)
        row_effects = rng.normal(0, 0.25, row_count)
        noise = rng.normal(0, 0.2, run_ids.shape)
        margins = (
            shared_margins + row_effects + noise + run_effects[run_ids] / POINTS_PER_MARGIN_UNIT
        )
        predictions = np.where(margins > 0, labels, wrong_labels)
        pseudo_values.append(
            [
                compute_jackknife_pseudo_values(TASK_TYPE, metric, labels, values)
                for values in predictions
            ]
        )
    return estimate_mean_over_runs(np.subtract(*pseudo_values), run_ids)


@pytest.mark.parametrize("metric_name", ["accuracy", "macro_f1"])
@pytest.mark.parametrize(
    ("row_count", "round_count", "fold_count"),
    [(2000, 1, 5), (600, 3, 5), (1000, 5, 0)],
    ids=["folds", "repeated", "fixed"],
)
def test_false_positive_rate_is_two_to_six_percent(metric_name, row_count, round_count, fold_count):
    rng = np.random.default_rng(0)
    metric = load_plugin(METRICS, metric_name)
    p_values = np.array(
        [
            simulate_difference(rng, metric, row_count, round_count, fold_count).p_value
            for _ in range(SIMULATION_COUNT)
        ]
    )
    assert 0.02 <= np.mean(p_values < 0.05) <= 0.06
    families = p_values.reshape(-1, 4)
    assert np.mean([apply_holm_correction(family).min() < 0.05 for family in families]) <= 0.07


@pytest.mark.parametrize("metric_name", ["accuracy", "macro_f1"])
@pytest.mark.parametrize(("round_count", "fold_count"), [(2, 5), (5, 0)], ids=["folds", "fixed"])
def test_power_is_80_percent_for_1_5_points_on_10000_rows(metric_name, round_count, fold_count):
    """The run counts are those that `compare` uses for a file of this size."""
    rng = np.random.default_rng(0)
    metric = load_plugin(METRICS, metric_name)
    true_difference = 1.5 if metric_name == "accuracy" else 1.3  # an error costs more macro-F1
    estimates = [
        simulate_difference(rng, metric, 10_000, round_count, fold_count, true_difference)
        for _ in range(100)
    ]
    assert np.mean([estimate.mean for estimate in estimates]) == pytest.approx(1.5, abs=0.15)
    assert np.mean([estimate.compute_interval()[0] > 0 for estimate in estimates]) >= 0.8


@pytest.mark.parametrize("round_count", [1, 4])
def test_false_positive_rate_holds_when_folds_share_training_rows(round_count):
    """Compare two nearest-mean classifiers on correlated, equally informative sets of features."""
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2 * 2.0 - 1
    p_values = []
    for _ in range(SIMULATION_COUNT // 2):
        folds = np.array([rng.permutation(400) % 5 for _ in range(round_count)])
        shared_noise = rng.normal(size=(400, 40))
        accuracies = []
        for _ in range(2):
            noise = 0.8 * shared_noise + 0.6 * rng.normal(size=shared_noise.shape)
            signed_features = noise * labels[:, None] + 0.16
            fold_sums = np.eye(5)[folds].mT @ signed_features
            training_sums = fold_sums.sum(axis=1, keepdims=True) - fold_sums
            weights = np.take_along_axis(training_sums, folds[..., None], 1)
            is_correct = (weights * signed_features).sum(axis=2) > 0
            accuracies.append(np.where(is_correct, 100, 0))
        run_ids = folds + 5 * np.arange(round_count)[:, None]
        p_values.append(estimate_mean_over_runs(np.subtract(*accuracies), run_ids).p_value)
    assert 0.02 <= np.mean(np.array(p_values) < 0.05) <= 0.06


def test_perfect_score_has_rule_of_three_margin():
    run_ids = np.repeat([[0], [1], [2]], 40, axis=1)
    estimate = estimate_mean_over_runs(np.full((3, 40), 100.0), run_ids)
    assert estimate.compute_margin() == pytest.approx(100 * 3 / 40, rel=0.05)
