"""Several kinds of label noise in one grid, clean validation labels, and the transition matrix."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.common.errors import UserError
from pipeline.experiment.context_loader import Split
from pipeline.experiment.result_files import ExperimentResults
from pipeline.stages import train
from pipeline.training.transitions import get_transitions
from tests.conftest import create_config, get_reproducible_fields, prepare_workspace

GRID = "grid={models: [ngrams], objectives: [forward_ce], noise: [0, 0.3]}", "run.jobs=1"


def train_experiment(directory, *changes):
    directory.mkdir()
    workspace = prepare_workspace(directory, *GRID, *changes)
    (experiment_id,) = workspace.config.list_experiments()
    train.run_stage(workspace, experiment_id.name)
    return ExperimentResults.load(workspace.get_results_path(experiment_id), experiment_id).runs


def create_context(directory, split, *changes):
    workspace = prepare_workspace(directory, *GRID, *changes)
    experiment = workspace.load_plan(workspace.config.list_experiments()[0])
    return workspace.create_runner().loader.create_context(experiment, split)


def test_runs_of_several_kinds_equal_those_of_each_kind_alone(tmp_path):
    both = train_experiment(tmp_path / "both", "grid.noise_kind=[uniform,class_conditional]")
    alone = train_experiment(tmp_path / "alone", "grid.noise_kind=class_conditional")
    assert [run.noise_kind for run in both[::2]] == ["", "uniform", "class_conditional"]
    expected = list(map(get_reproducible_fields, alone))
    assert list(map(get_reproducible_fields, both[:2] + both[4:])) == expected
    assert both[2].tried != both[4].tried


def test_clean_validation_labels_leave_the_training_noise_as_it_is(tmp_path):
    clean = create_context(tmp_path, Split(0.3, "uniform", 0), "protocol.validation_labels=clean")
    experiment = clean.experiment.model_copy(update={"validation_labels": "noisy"})
    noisy = replace(clean, experiment=experiment)
    rows = clean.validation_rows
    assert (clean.targets[rows] == clean.dataset.targets[rows]).all()
    assert (noisy.targets[rows] != clean.targets[rows]).mean() == pytest.approx(0.3, abs=0.03)
    assert (noisy.targets[clean.train_rows] == clean.targets[clean.train_rows]).all()


@pytest.mark.parametrize(("source", "tolerance"), [("known", 0.03), ("estimated", 0.12)])
@pytest.mark.parametrize("rate", [0, 0.3])
def test_transitions_recover_class_conditional_noise(tmp_path, source, tolerance, rate):
    context = create_context(tmp_path, Split(rate, "class_conditional", 0))
    identity = np.eye(context.class_count)
    expected = (1 - rate) * identity + rate * np.roll(identity, 1, axis=1)
    assert np.abs(get_transitions(context, source) - expected).mean() < tolerance


def test_estimate_is_available_to_a_head_that_trains_beside_ce(tmp_path):
    workspace = prepare_workspace(tmp_path, *GRID, "grid.objectives=[ce,small_loss]")
    train.run_stage(workspace, "demo_split-ngrams")
    assert all(workspace.get_results_path(e).exists() for e in workspace.config.list_experiments())


def test_verification_excludes_clean_validation_labels(tmp_path):
    with pytest.raises(UserError, match="validation_labels"):
        prepare_workspace(tmp_path, "verification.budget=9", "protocol.validation_labels=clean")


def test_reference_must_be_in_a_grid():
    with pytest.raises(UserError, match=r"report\.reference.*gce"):
        create_config("report.reference=gce")
