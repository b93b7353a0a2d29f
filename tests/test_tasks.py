"""The single-label task type, on values that can be checked by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.common.plugins import METRICS, load_plugin
from pipeline.tasks import load_task_type

TASK = load_task_type("single_label")
TARGETS = np.array([0, 0, 0, 1, 1, 2])
PREDICTIONS = np.array([0, 0, 1, 1, 3, 0])


def test_unknown_task_type_gives_error_with_valid_names():
    with pytest.raises(ValueError, match=r"'regression'; valid: .*single_label"):
        load_task_type("regression")


def test_targets_are_indices_into_class_names():
    assert load_task_type("single_label", ["c", "b", "a"]).encode_targets(
        ["a", "c", "a"]
    ).tolist() == [2, 0, 2]


def test_class_counts_include_absent_classes():
    assert TASK.count_classes(TARGETS, class_count=4).tolist() == [3, 2, 1, 0]


def test_strata_are_classes():
    assert TASK.get_strata(TARGETS).tolist() == [0, 0, 0, 1, 1, 2]


def test_probabilities_are_softmax_without_overflow_or_mutation():
    logits = np.array([[0, np.log(3)], [1000, 1000], [-np.inf, 0]])
    original_logits = logits.copy()
    expected = np.array([[0.25, 0.75], [0.5, 0.5], [0, 1]])
    assert TASK.compute_probabilities(logits) == pytest.approx(expected)
    assert (logits == original_logits).all()


def test_prediction_is_first_class_with_highest_score():
    scores = np.array([[1, 3, 2], [-2, -3, -1], [5, 5, 0]])
    assert TASK.decode_predictions(scores).tolist() == [1, 2, 0]


def test_outcome_counts_match_hand_calculation():
    counts = TASK.count_outcomes(TARGETS, PREDICTIONS)
    assert counts.labelled.tolist() == [3, 2, 1, 0]
    assert counts.predicted.tolist() == [3, 2, 0, 1]
    assert counts.right.tolist() == [2, 1, 0, 0]


@pytest.mark.parametrize(
    ("metric_name", "expected"),
    [
        ("accuracy", 50),  # 3 of 6
        ("balanced_accuracy", 38.889),  # the mean of 2/3, 1/2 and 0
        ("macro_f1", 29.167),  # the mean of 2/3, 1/2, 0 and 0
    ],
)
def test_score_matches_hand_calculation_and_is_zero_without_rows(metric_name, expected):
    metric = load_plugin(METRICS, metric_name)
    assert TASK.compute_score(metric, TARGETS, PREDICTIONS) == expected
    assert TASK.compute_score(metric, TARGETS[:0], PREDICTIONS[:0]) == 0


def expand_row_outcomes(targets, predictions):
    """Return the rows' contributions, of shape (field of `Counts`, row, class)."""
    matrices, outcome_indices = TASK.count_row_outcomes(targets, predictions)
    return np.array([matrix.toarray()[outcome_indices] for matrix in matrices])


def test_row_outcomes_match_hand_calculation():
    targets = np.array([1, 0, 1])
    predictions = np.array([1, 1, 1])
    labelled, predicted, right = expand_row_outcomes(targets, predictions).tolist()
    assert labelled == [[0, 1], [1, 0], [0, 1]]
    assert predicted == [[0, 1], [0, 1], [0, 1]]
    assert right == [[0, 1], [0, 0], [0, 1]]
    assert TASK.count_row_outcomes(targets, predictions).outcome_indices.tolist() == [1, 0, 1]


# Result files store uint16, in which the product of two class indices above 255 overflows.
CLASS_INDICES = st.sampled_from([0, 1, 2, 3, 300])


@given(st.lists(st.tuples(CLASS_INDICES, CLASS_INDICES), min_size=1, max_size=30))
def test_row_outcomes_sum_to_counts(pairs):
    targets, predictions = np.array(pairs, np.uint16).T
    sums = expand_row_outcomes(targets, predictions).sum(axis=1)
    np.testing.assert_array_equal(sums, TASK.count_outcomes(targets, predictions))


def add_label_noise(targets, rate, kind, confused_classes=None):
    return TASK.add_label_noise(
        targets, np.arange(len(targets)), rate, kind, 3, np.random.default_rng(0), confused_classes
    )


def test_class_conditional_noise_shifts_first_rows_to_next_class():
    targets = np.array([0, 1, 2, 0, 1, 2])
    assert add_label_noise(targets, 0.5, "class_conditional").tolist() == [1, 2, 0, 0, 1, 2]
    assert targets.tolist() == [0, 1, 2, 0, 1, 2]


def test_ambiguous_noise_uses_confused_classes():
    confused_classes = np.array([2, 1, 2, 0, 0, 1])
    noisy_targets = add_label_noise(TARGETS, 1 / 3, "ambiguous", confused_classes)
    assert noisy_targets.tolist() == [2, 1, 0, 1, 1, 2]


def test_uniform_noise_at_higher_rate_extends_lower_rate():
    targets = np.zeros(100, np.int64)
    low_noise_targets = add_label_noise(targets, 0.2, "uniform")
    high_noise_targets = add_label_noise(targets, 0.6, "uniform")
    assert np.flatnonzero(low_noise_targets).tolist() == list(range(20))
    assert np.flatnonzero(high_noise_targets).tolist() == list(range(60))
    assert (high_noise_targets[:20] == low_noise_targets[:20]).all()
    assert set(low_noise_targets[:20]) == {1, 2}
