"""Model selection, calibration and the answer of `compare`, on synthetic results."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas import DataFrame

from pipeline.analysis.results import build_entry_table
from pipeline.comparison.analysis import ComparisonAnalysis
from pipeline.comparison.answer import format_answer_paragraphs, format_loss_code
from pipeline.comparison.fit import FittedClassifier
from pipeline.comparison.model_selection import select_best_objective
from pipeline.inference.calibration import Calibration
from pipeline.tasks import load_task_type
from pipeline.training.calibration import (
    compute_calibration_error,
    compute_reliability_bins,
    fit_calibration,
)
from tests.factories import create_report_data, create_scorer

SETTINGS = "grid.datasets=[sst1]", "linear.datasets=[]", "grid.objectives=[ce,hinge,gce]"
TASK_TYPE = load_task_type("single_label")


def create_user_report_data(*changes, **results):
    return create_report_data(*SETTINGS, *changes, is_user_dataset=True, **results)


def render_answer(*changes, **results):
    analysis = ComparisonAnalysis(create_user_report_data(*changes, **results))
    audit = DataFrame({"flagged": [True, False]})
    fitted = FittedClassifier(None, analysis, [], analysis.has_learned, None, audit, None)
    return " ".join(format_answer_paragraphs(fitted))


@pytest.mark.parametrize(
    ("validation_scorer", "test_scorer", "expected_phrases"),
    [
        (
            create_scorer(hinge=80),
            create_scorer(hinge=75),
            ["Use hinge with the static model. It beats ce by +5.0 ["],
        ),
        (
            create_scorer(gce=80),
            create_scorer(gce=75),
            ['loss = EnsembleLoss({"gce": {"q": 0.7}}, "fixed")'],
        ),
        (
            create_scorer(hinge=80),
            create_scorer(2, hinge=71),
            ["not significant: +1.0 [", "test rows would detect a difference of 1.0."],
        ),
        (
            create_scorer(hinge=80),
            create_scorer(hinge=60),
            ["No clear winner with the static model: hinge"],
        ),
        (
            create_scorer(ce=80),
            create_scorer(hinge=75),
            ["Clearly better than ce on the test rows: hinge +5.0"],
        ),
        (
            create_scorer(ce=80),
            create_scorer(),
            ["is ce, but its difference from hinge is not significant"],
        ),
    ],
    ids=["wins", "code", "not_significant", "loses", "other_wins", "ce_selected"],
)
def test_answer_selects_on_validation_and_reports_test_scores(
    validation_scorer, test_scorer, expected_phrases
):
    answer = render_answer(dev=validation_scorer, accuracy=test_scorer)
    for phrase in expected_phrases:
        assert phrase in answer


def test_one_seed_gives_no_recommendation():
    scorers = {"dev": create_scorer(hinge=80), "accuracy": create_scorer(hinge=90)}
    assert "One seed allows no test" in render_answer("protocol.seeds=1", **scorers)


@pytest.mark.parametrize(("gce_score", "expected"), [(70.2, "blend"), (80, "gce")])
def test_blend_is_selected_unless_significantly_worse_on_validation(gce_score, expected):
    report_data = create_user_report_data(
        "grid.models=[ngrams]",
        "grid.objectives=[ce,gce,blend]",
        "objectives.blend.blend=[ce]",
        dev=create_scorer(gce=gce_score),
    )
    assert select_best_objective(report_data.entries).objective.item() == expected


def test_selection_across_models_takes_best_models_selected_objective():
    def get_validation_score(experiment, noise, run):
        score = {"weak": 50, "ngrams": 80}[experiment.model]
        return score + 0.2 if experiment.objective == "ce" else score

    train = "{epochs: 1, batch_size: 9, optimiser: sgd, lr: 1, l2: 0}"
    report_data = create_user_report_data(
        f"models.weak={{network: {{kind: ngrams}}, train: {train}}}",
        "grid.models=[weak,ngrams]",
        "grid.objectives=[ce,blend]",
        "objectives.blend.blend=[ce]",
        dev=get_validation_score,
    )
    selected = select_best_objective(report_data.entries).iloc[0]
    assert (selected.model, selected.objective) == ("ngrams", "blend")


def test_loss_code_sorts_numeric_classes_by_value():
    report_data = create_user_report_data("grid.objectives=[ldam]", class_counts=(100, 12, 60))
    metadata = report_data.metadata["sst1"].model_copy(update={"classes": ["1", "10", "2"]})
    code = format_loss_code(report_data.runs.trial[0], metadata)
    assert code.endswith("class_counts=[100, 60, 12])  # classes from 0: '1', '2', '10'")


def test_score_of_selected_objective_has_no_selection_bias():
    """A row's prediction is equal in all folds, so validation scores leak other folds' scores."""
    rng = np.random.default_rng(0)
    template = create_report_data("grid.datasets=[mr]", is_user_dataset=True).runs.iloc[0]
    folds = np.arange(200).reshape(5, 40)
    targets = np.zeros(200, int)

    def create_runs(objective):
        predictions = (rng.random(200) < 0.5).astype(int)
        for fold_index, test_rows in enumerate(folds):
            validation_rows = folds[fold_index - 1]
            fields = {
                "run": fold_index,
                "rows": test_rows,
                "labels": targets[test_rows],
                "predictions": predictions[test_rows],
                "dev_rows": validation_rows,
                "dev_labels": targets[validation_rows],
                "dev_predictions": predictions[validation_rows],
            }
            record = template.record.model_copy(update=fields)
            yield dict(template) | {"objective": objective, "folds": 5, "record": record}

    naive_scores = []
    corrected_scores = []
    for _ in range(25):
        runs = [run for index in range(12) for run in create_runs(str(index))]
        entries = build_entry_table(DataFrame(runs))
        selected = select_best_objective(entries)
        naive_scores.append(entries.score[selected.index].item())
        corrected_scores.append(selected.score.item())
    assert np.mean(naive_scores) > 54.5
    assert np.mean(corrected_scores) == pytest.approx(50, abs=2)


def test_calibration_recovers_generating_temperature():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 6, (20_000, 4)).astype(np.float32)
    targets = (scores / 3 + rng.gumbel(size=scores.shape)).argmax(axis=1)
    coverage = np.ones(len(targets))
    is_correct = scores.argmax(axis=1) == targets
    calibration = fit_calibration(TASK_TYPE, scores, coverage, targets, is_correct)
    assert (calibration.temperature, calibration.power) == pytest.approx((3, 0), rel=0.05)
    probabilities = calibration.compute_probabilities(TASK_TYPE, scores, coverage)
    bins = compute_reliability_bins(probabilities.max(axis=1), is_correct)
    assert compute_calibration_error(bins) < 1.5


@given(power=st.sampled_from([0, 0.6]), coverage=st.floats(1e-3, 1), seed=st.integers(0, 99))
def test_calibration_shrinks_small_margins_and_preserves_argmax(power, coverage, seed):
    rng = np.random.default_rng(seed)
    scores = np.outer([1e-4, 1e-2, 1, 3], rng.normal(size=4))
    calibration = Calibration(0.2, power, 1.0, 1.0, rng.dirichlet([9] * 4).tolist())
    probabilities = calibration.compute_probabilities(TASK_TYPE, scores, np.full(4, coverage))
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert (probabilities.argmax(axis=1) == scores.argmax(axis=1)).all()
    assert probabilities[:2].max() < max(calibration.priors) + 0.02


def test_calibration_error_matches_manual_computation():
    bins = compute_reliability_bins(np.array([0.95, 0.95, 0.95, 0.65]), np.array([1, 1, 1, 0]))
    assert compute_calibration_error(bins) == pytest.approx((3 * 5 + 65) / 4)
