"""The hyperparameter search, and the blend of its best runs."""

import numpy as np
import pytest

from pipeline.experiment.result_files import read_results
from pipeline.stages import train
from pipeline.training import blend
from pipeline.training.backends import TrainingOutput
from pipeline.training.run_result import RunResult, SelectedTrial
from pipeline.training.search import HyperparameterSearch
from tests.conftest import (
    create_config,
    get_reproducible_fields,
    load_first_context,
    prepare_workspace,
    train_run_and_model,
)
from tests.factories import plan_experiments


def plan_linear_heads(*changes):
    grid = "grid.models=[ngrams]", "grid.datasets=[mr]", "linear.datasets=[]"
    return plan_experiments(create_config(*grid, *changes))


def create_result(validation_score, is_collapsed=False):
    return RunResult.model_construct(dev=[validation_score], is_collapsed=is_collapsed)


def run_search(get_result):
    """Return the rate steps that are tried and the best one, given each step's result."""
    (experiment,) = plan_linear_heads("grid.objectives=[ce]")
    search = HyperparameterSearch(experiment, [0])
    while points := search.propose_points():
        for point in points:
            search.results[point] = get_result(point.rate_step)
    tried_steps = sorted(point.rate_step for point in search.results)
    return tried_steps, search.select_best_point().rate_step


def test_search_extends_range_while_best_rate_is_on_boundary():
    assert run_search(lambda step: create_result(50 - abs(step - 3))) == ([-1, 0, 1, 2, 3, 4], 3)
    assert run_search(lambda step: create_result(50)) == ([-1, 0, 1], 0)
    assert run_search(lambda step: create_result(50 - step)) == (list(range(-6, 2)), -6)


def test_search_extends_both_directions_while_all_runs_collapse():
    def get_result(step):
        return create_result(80) if step == -3 else create_result(50, is_collapsed=True)

    assert run_search(get_result) == (list(range(-4, 4)), -3)


def test_search_continues_while_all_runs_diverge():
    _, best_step = run_search(lambda step: None if step > -2 else create_result(50 + step))
    assert best_step == -2


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([], [0.4, 0.7]),
        (["loss.gce.q=0.5"], [0.5]),
        (["objectives.gce={terms: [gce], loss: {gce: {q: 0.7}}}"], [0.7]),
        (["train.tune=false"], [0.7]),
    ],
)
def test_term_parameter_is_searched_unless_set(changes, expected):
    (experiment,) = plan_linear_heads("grid.objectives=[gce]", *changes)
    assert [trial.terms["gce"]["q"] for trial in experiment.trials] == expected


def test_ensemble_searches_term_parameters():
    (experiment,) = plan_linear_heads("grid.objectives=[ensemble]")
    assert [trial.terms["correntropy"]["sigma"] for trial in experiment.trials] == [0.75, 1.5]


def test_default_grids_have_no_scaling_or_search():
    for experiment in plan_experiments(create_config()):
        (trial,) = experiment.trials
        assert trial.scale is None
        assert not trial.train.tune


def test_control_has_one_ce_trial_per_blend_trial():
    blended, control = plan_linear_heads("grid.objectives=[blend,blend_ce]")
    assert len({trial.train.lr for trial in control.trials}) == len(blended.trials)
    assert {term for trial in control.trials for term in trial.terms} == {"ce"}


def list_schedules(experiment):
    return sorted((trial.train.epochs, trial.train.batch_size) for trial in experiment.trials)


def test_control_has_epochs_and_batch_sizes_of_blend():
    changes = "objectives.blend.train={epochs: 20}", "search=[{}, {train: {batch_size: 32}}]"
    blended, control = plan_linear_heads("grid.objectives=[blend,blend_ce]", *changes)
    assert list_schedules(control) == list_schedules(blended)
    assert set(list_schedules(control)) == {(20, 32), (20, 256)}


def test_blend_averages_best_validation_runs_with_inverse_deviation_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(blend, "BLEND_SIZE", 2)
    context = load_first_context(prepare_workspace(tmp_path))
    one_hot = np.eye(3, dtype=np.float32)[context.targets[context.scored_rows]]
    is_validation = np.isin(context.scored_rows, context.validation_rows)[:, None]
    candidate_scores = [
        np.where(is_validation, one_hot[:, [1, 2, 0]], one_hot),  # correct only on test rows
        one_hot,
        1000 * np.where(is_validation, one_hot, -one_hot / 2),  # correct only on validation rows
    ]
    candidates = blend.Blend(context)
    for index, scores in enumerate(candidate_scores):
        run = context.create_result_from_scores(scores, cpu_seconds=1, machine={})
        candidates.add_candidate(SelectedTrial(index, 1.0), TrainingOutput(run, None, scores))
    result = candidates.create_result()
    assert [selection.trial for selection in result.chosen] == [1, 2]
    assert result.chosen[0].weight == pytest.approx(1000 * result.chosen[1].weight)
    assert (result.predictions == result.labels).all()


def test_blend_is_one_linear_head_and_independent_of_batch_and_worker_count(tmp_path):
    workspace = prepare_workspace(
        tmp_path,
        "grid.models=[ngrams]",
        "grid.objectives=[gce,blend,hinge]",
        "objectives.blend.blend=[ce,gce,elr]",
        "grid.noise=[0.2]",
        "run.jobs=2",
    )
    context = load_first_context(workspace, "demo_split-ngrams-blend")
    run, model = train_run_and_model(context)
    assert len(run.chosen) == blend.BLEND_SIZE
    scores = model.compute_scores(context.features, context.test_rows)
    assert (scores.argmax(axis=1) == run.predictions).all()

    train.run_stage(workspace, "demo_split-ngrams")
    _, batched_runs = read_results(tmp_path / "results/demo_split-ngrams-blend.json")
    assert get_reproducible_fields(batched_runs[0]) == get_reproducible_fields(run)
