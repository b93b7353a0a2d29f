"""The label model, the sampling of rows to verify, and the estimates from them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.metrics import f1_score

from pipeline.analysis.statistics import estimate_sample_mean
from pipeline.analysis.verified_scores import compute_true_pseudo_values
from pipeline.data.sampling import compute_sampling_weights, draw_review_sample
from pipeline.inference.linear_model import LinearInputs
from pipeline.metrics.accuracy import accuracy
from pipeline.metrics.macro_f1 import macro_f1
from pipeline.tasks import load_task_type
from pipeline.training.config import VerifiedLabel
from pipeline.training.context import CorrectedLabels
from pipeline.training.label_model import predict_true_labels
from pipeline.training.run_result import RunResult
from pipeline.training.verification import apply_verified_labels
from tests.conftest import get_reproducible_fields, load_first_context, prepare_workspace, train_run

ROW_COUNT = 900
ROWS = np.arange(ROW_COUNT)
TRUE_TARGETS = ROWS % 3
HAS_KEYWORD = (TRUE_TARGETS == 0) & (ROWS % 2 == 0)
RULE_TARGETS = np.where(HAS_KEYWORD, 1, TRUE_TARGETS)  # a rule mislabels half of class 0


def create_inputs():
    rng = np.random.default_rng(0)
    dense = np.eye(3)[TRUE_TARGETS] @ rng.normal(size=(3, 20)) + 1.5 * rng.normal(
        size=(ROW_COUNT, 20)
    )
    return LinearInputs(
        csr_matrix(HAS_KEYWORD[:, None], dtype=np.float32), dense.astype(np.float32) / 8
    )


def verify_first_rows(count):
    return np.where(count > ROWS, TRUE_TARGETS, -1)


def test_label_model_corrects_systematic_errors():
    probabilities = predict_true_labels(
        create_inputs(), RULE_TARGETS, 3, ROWS, verify_first_rows(60)
    )
    assert np.mean(RULE_TARGETS == TRUE_TARGETS) == pytest.approx(5 / 6)
    assert np.mean(probabilities.argmax(axis=1) == TRUE_TARGETS) > 0.97
    assert (probabilities[ROWS[:60], TRUE_TARGETS[:60]] == 1).all()


@pytest.mark.parametrize("count", [0, 1, 10, 100])
def test_label_model_keeps_clean_labels(count):
    probabilities = predict_true_labels(
        create_inputs(), TRUE_TARGETS, 3, ROWS, verify_first_rows(count)
    )
    assert (probabilities.argmax(axis=1) == TRUE_TARGETS).all()


def test_inclusion_probabilities_match_frequencies():
    uncertain = np.linspace(0, 0.5, 12) ** 2
    label_probabilities = np.transpose([uncertain, 1 - uncertain])
    rng = np.random.default_rng(0)
    counts, probabilities = np.zeros(12), np.zeros(12)
    for _ in range(3000):
        rows, inclusion_probabilities = draw_review_sample(
            np.arange(1, 12), 6, rng, label_probabilities
        )
        probabilities[rows] = inclusion_probabilities
        assert len(set(rows)) == 6
        counts[rows] += 1
    assert counts / 3000 == pytest.approx(probabilities, abs=0.03)
    assert probabilities[0] == 0 < probabilities[1] < probabilities[-1] == 1


def test_sampling_weights_match_manual_computation():
    # Round 1 alone gives 51, 51; round 2 alone 1, 1, 50, 50. Both have an effective size of 2.
    weights = compute_sampling_weights(
        np.array([1, 1, 2, 2]), np.array([0.02, 0.02, 0.1, 0.1]), 102
    )
    assert weights.tolist() == [26, 26, 25, 25]
    # A row that the user added represents none; one that was left out of the draw counts once.
    weights = compute_sampling_weights(np.array([0, 1, 1, 1]), np.array([0, 1, 0.1, 0.3]), 101)
    assert weights == pytest.approx([0, 1, 75, 25])
    assert not compute_sampling_weights(np.ones(2, int), np.ones(2), 100).any()
    assert not compute_sampling_weights(np.zeros(3, int), np.zeros(3), 100).any()


@pytest.mark.parametrize(("metric", "average"), [(accuracy, "micro"), (macro_f1, "macro")])
def test_true_score_is_unbiased_and_covered_under_unequal_sampling(metric, average):
    rng = np.random.default_rng(0)
    row_count = 2000
    truth = rng.choice(4, row_count, p=[0.5, 0.25, 0.15, 0.1])
    is_hard = rng.random(row_count) < 0.4
    proxies = np.where(is_hard & (rng.random(row_count) < 0.6), (truth + 1) % 4, truth)
    predictions = np.where(rng.random(row_count) < 0.85, proxies, rng.integers(4, size=row_count))
    expected = 100 * f1_score(truth, predictions, average=average)
    label_probabilities = np.where(is_hard[:, None], 0.5, [0.99, 0.01])
    estimates = []
    for _ in range(200):
        first, first_probabilities = draw_review_sample(np.arange(row_count), 50, rng)
        candidates = np.setdiff1d(np.arange(row_count), first)
        second, second_probabilities = draw_review_sample(candidates, 50, rng, label_probabilities)
        rows = np.append(first, second)
        weights = compute_sampling_weights(
            np.repeat([1, 2], 50), np.append(first_probabilities, second_probabilities), row_count
        )
        labels = proxies.copy()
        labels[rows] = truth[rows]
        run = RunResult(
            run=0, noise=0, train_rows=1, cpu_seconds=0, dev=[0], machine={}, labels=labels,
            repeated=labels, predictions=predictions,
            verified=list(zip(rows, proxies[rows], weights, strict=True)),
        )  # fmt: skip
        estimates.append(
            estimate_sample_mean(
                compute_true_pseudo_values(load_task_type(), metric, [run], predictions)
            )
        )
    assert 100 * f1_score(proxies, predictions, average=average) > expected + 15
    assert np.mean([estimate.mean for estimate in estimates]) == pytest.approx(expected, abs=1.5)
    assert 0.9 <= np.mean([abs(e.mean - expected) <= e.compute_margin() for e in estimates]) <= 0.99


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    """A fold of generated texts with 40% wrong labels, and a budget of 60 verified ones."""
    grid = "grid={datasets: [demo], models: [ngrams], objectives: [ce], noise: [0.4]}"
    changes = grid, "grid.noise_kind=class_conditional", "verification.budget=60"
    return load_first_context(prepare_workspace(tmp_path_factory.mktemp("review"), *changes))


def update_context(context, **fields):
    return replace(context, experiment=context.experiment.model_copy(update=fields))


def apply_method(context, method):
    verification = context.experiment.verification.model_copy(update={"method": method})
    return apply_verified_labels(update_context(context, verification=verification))


def count_wrong_training_targets(context):
    return np.sum((context.targets != context.dataset.targets)[context.train_rows])


def test_simulated_review_and_controls_use_budget(context):
    wrong_count = count_wrong_training_targets(context)
    assert count_wrong_training_targets(apply_method(context, "all_true")) == 0
    assert count_wrong_training_targets(apply_method(context, "label_model")) < wrong_count - 60
    assert (
        wrong_count - 60
        <= count_wrong_training_targets(apply_method(context, "audit"))
        < wrong_count - 30
    )
    alone = apply_method(context, "verified_only")
    assert 45 <= len(alone.train_rows) <= 60
    assert count_wrong_training_targets(alone) == 0
    weighted_rows = apply_method(context, "upweighted").train_rows
    assert (np.bincount(weighted_rows)[alone.train_rows] == 10).all()
    assert (alone.targets[context.test_rows] == context.dataset.targets[context.test_rows]).all()


def test_verified_label_of_test_row_does_not_reach_its_model(context):
    rows = np.concatenate([context.train_rows[:40], context.test_rows[:10]])
    results = []
    for shift in (0, 1):
        targets = (context.dataset.targets[rows] + shift * np.isin(rows, context.test_rows)) % 3
        verified = [
            VerifiedLabel(int(row), int(target), 18.0)
            for row, target in zip(rows, targets, strict=True)
        ]
        results.append(
            get_reproducible_fields(
                train_run(apply_verified_labels(update_context(context, verified=verified)))
            )
        )
    assert results[0].pop("labels") != results[1].pop("labels")
    assert results[0] == results[1]
    assert len(results[0]["verified"]) == 10


def test_drawn_targets_follow_soft_targets_without_rare_classes(context):
    probabilities = np.tile([0.7, 0.25, 0.05], (len(context.targets), 1))
    soft_context = replace(context, corrections=CorrectedLabels(context.targets, probabilities))
    draws = np.array([soft_context.draw_targets(epoch) for epoch in range(1, 9)])
    assert set(draws.flat) == {0, 1}
    assert draws.mean() == pytest.approx(0.25 / 0.95, abs=0.01)
    assert set(draws.sum(axis=0)) <= {1, 2, 3}
