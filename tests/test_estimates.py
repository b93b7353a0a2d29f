"""Inputs on which the estimated score could be biased, or differ from the saved model's."""

import numpy as np
import pandas as pd
import pytest

from pipeline import compare
from tests.test_exports import INPUT_DIRECTORY

SETTINGS = ["grid.models=[ngrams]", "grid.objectives=[ce]", "run.jobs=1", "protocol.repeats=1"]


def run_compare(data, **options):
    """Return the comparison, and the test score of ce."""
    comparison = compare(data, settings=SETTINGS, **options)
    return comparison, comparison.table.score[0]


@pytest.mark.parametrize("name", ["signature.csv", "short_rt.csv"])
def test_near_duplicates_do_not_leak_across_folds(name):
    comparison, score = run_compare(INPUT_DIRECTORY / name)
    assert score < 63
    assert comparison.answer.startswith("Nothing was learned")


@pytest.mark.parametrize("name", ["signature.csv", "short_rt.csv"])
def test_near_duplicates_do_not_leak_into_test_file(name):
    frame = pd.read_csv(INPUT_DIRECTORY / name)
    _, score = run_compare(frame[::2], test=frame[1:120:2])
    assert score < 65


def test_class_with_one_template_is_learned():
    comparison, score = run_compare(INPUT_DIRECTORY / "template_class.csv")
    assert score > 90
    assert "never predicted" not in comparison.answer
    assert "code" not in set(comparison.audit.label[:10])


def test_class_of_one_duplicated_text_is_not_ranked_first_in_audit():
    frame = pd.read_csv(INPUT_DIRECTORY / "three_topics.csv")
    frame = pd.concat([frame, pd.DataFrame({"text": ["STOP"] * 20, "label": "stop"})])
    comparison, _ = run_compare(frame)
    assert "stop" not in set(comparison.audit.label[:20])
    assert "never predicted" not in comparison.answer
    assert "'stop' has one distinct text" in comparison.answer


@pytest.mark.parametrize("name", ["templates.csv", "statuscodes.csv"])
def test_label_determined_by_one_template_word_is_learned(name):
    comparison, score = run_compare(INPUT_DIRECTORY / name)
    assert score > 97
    assert "too few rows" not in comparison.answer


def test_saved_model_matches_reported_test_score():
    test = pd.read_csv(INPUT_DIRECTORY / "overlap_test.csv")
    comparison, score = run_compare(INPUT_DIRECTORY / "overlap.csv", test=test)
    labels, _ = comparison.model.predict(test.text)
    assert 100 * np.mean(test.label == labels) == pytest.approx(score, abs=10)
    assert len(comparison.audit) == 200


def test_class_only_in_test_file_counts_as_error_and_has_no_output():
    frame = pd.read_csv(INPUT_DIRECTORY / "three_topics.csv")
    test = frame[60:].assign(label=["aaa"] * 10 + list(frame.label[70:]))
    comparison, score = run_compare(frame[:60], test=test, metric="accuracy")
    assert comparison.model.classes == ["account", "billing", "delivery"]
    assert comparison.model.predict(["refund"])[1].shape == (1, 3)
    assert 50 < score <= 100 * 20 / 30 + 1e-6


def test_multiple_text_columns_are_joined():
    comparison, score = run_compare(INPUT_DIRECTORY / "title_and_body.csv", text=["title", "body"])
    assert score > 97
    assert comparison.model.text_column == ["title", "body"]
