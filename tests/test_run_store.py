"""The run store: its keys, its location, and resuming from it."""

import shutil
from dataclasses import replace

import pytest

from pipeline.experiment import runner
from pipeline.experiment.context_loader import RunContextLoader, Split
from pipeline.experiment.result_files import read_results
from pipeline.experiment.run_store import RUN_STORE_DIRECTORY, RunStore, open_project_run_store
from pipeline.stages import train
from pipeline.training.search import tune_experiments
from tests.conftest import get_reproducible_fields, load_first_context, prepare_workspace, train_run

OBJECTIVES = ["ce", "hinge"]
SETTINGS = "grid.models=[ngrams,static]", "grid.objectives=[ce,hinge]", "run.jobs=1"


@pytest.fixture(scope="module")
def untrained_workspace(tmp_path_factory):
    return prepare_workspace(tmp_path_factory.mktemp("untrained"), *SETTINGS)


def copy_workspace(workspace, directory):
    return replace(workspace, root=shutil.copytree(workspace.root, directory))


@pytest.fixture
def workspace(untrained_workspace, tmp_path, monkeypatch):
    monkeypatch.delenv("DVC_ROOT", raising=False)
    return copy_workspace(untrained_workspace, tmp_path / "project")


@pytest.fixture
def trained_jobs(monkeypatch):
    """A list that receives the run index and the objectives of every job that finishes."""
    jobs = []

    def record_job(context, experiments):
        runs = tune_experiments(context, experiments)
        jobs.append((context.run_index, [experiment.objective for experiment in experiments]))
        return runs

    monkeypatch.setattr(runner, "tune_experiments", record_job)
    return jobs


def load_plan(workspace, name):
    (experiment_id,) = workspace.find_experiments(name)
    return workspace.load_plan(experiment_id)


def read_reproducible_runs(workspace, name):
    _, runs = read_results(workspace.root / f"results/{name}.json")
    return list(map(get_reproducible_fields, runs))


@pytest.mark.parametrize(
    ("prefix", "objectives"), [("demo_split-ngrams", OBJECTIVES), ("demo_split-static-ce", ["ce"])]
)
def test_resume_after_interruption_trains_only_missing_runs(
    workspace, trained_jobs, monkeypatch, prefix, objectives
):
    record_job = runner.tune_experiments

    def interrupt_second_run(context, experiments):
        if context.run_index == 1:
            raise KeyboardInterrupt
        return record_job(context, experiments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runner, "tune_experiments", interrupt_second_run)
        train.run_stage(workspace, prefix)
    assert trained_jobs == [(0, objectives)]
    assert not (workspace.root / "results").exists()

    train.run_stage(workspace, prefix)
    assert trained_jobs == [(0, objectives), (1, objectives)]
    name = workspace.find_experiments(prefix)[-1].name
    context = load_first_context(workspace, name)
    expected_runs = [train_run(replace(context, run_index=index)) for index in range(2)]
    expected = list(map(get_reproducible_fields, expected_runs))
    assert read_reproducible_runs(workspace, name) == expected


def test_first_stage_trains_all_experiments_of_batch(workspace, trained_jobs):
    train.run_stage(workspace, "demo_split-ngrams-ce")
    assert trained_jobs == [(0, OBJECTIVES), (1, OBJECTIVES)]
    trained_jobs.clear()
    train.run_stage(workspace, "demo_split-ngrams-hinge")
    assert trained_jobs == []
    assert len(list(workspace.root.glob("results/*.json"))) == 2


def test_repeated_stage_restores_result_file_without_training(workspace, trained_jobs):
    train.run_stage(workspace, "demo_split-ngrams-ce")
    path = workspace.root / "results/demo_split-ngrams-ce.json"
    content = path.read_bytes()
    path.unlink()
    trained_jobs.clear()
    train.run_stage(workspace, "demo_split-ngrams-ce")
    assert trained_jobs == []
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "content",
    ["", '[\n{"format": 1},\n{"run": 1, "noi', '[{"format": 1}, {"run": 1}]'],
    ids=["empty", "truncated", "missing fields"],
)
def test_damaged_run_file_is_retrained(workspace, trained_jobs, content):
    name = "demo_split-ngrams-ce"
    train.run_stage(workspace, name)
    expected = read_reproducible_runs(workspace, name)
    key = workspace.create_runner().loader.compute_key(load_plan(workspace, name))
    store_directory = workspace.root / RUN_STORE_DIRECTORY
    (path,) = (store_directory / key).glob("*-1.json")
    path.write_text(content)

    trained_jobs.clear()
    train.run_stage(workspace, name)
    assert trained_jobs == [(1, ["ce"])]
    assert read_reproducible_runs(workspace, name) == expected
    assert RunStore(store_directory).get_runs(key).keys() == {Split(0, "", 0), Split(0, "", 1)}


def compute_key(workspace):
    return workspace.create_runner().loader.compute_key(
        load_plan(workspace, "demo_split-static-ce")
    )


@pytest.mark.parametrize("setting", ["train.epochs=4", "grid.noise=[0.1]", "protocol.dev_parts=5"])
def test_setting_changes_key(untrained_workspace, tmp_path, setting):
    changed_workspace = prepare_workspace(tmp_path, *SETTINGS, setting)
    assert compute_key(changed_workspace) != compute_key(untrained_workspace)


def test_directory_worker_count_and_other_objectives_do_not_change_key(
    untrained_workspace, tmp_path
):
    changes = "run.jobs=2", "grid.objectives=[gce,ce]", "loss.gce.q=0.5"
    changed_workspace = prepare_workspace(tmp_path, *SETTINGS, *changes)
    assert compute_key(changed_workspace) == compute_key(untrained_workspace)


def test_code_digest_changes_key(untrained_workspace):
    experiment = load_plan(untrained_workspace, "demo_split-static-ce")
    edited_experiment = experiment.model_copy(update={"code": "other"})
    loader = untrained_workspace.create_runner().loader
    assert loader.compute_key(edited_experiment) != loader.compute_key(experiment)


@pytest.mark.parametrize("array_name", ["targets", "roles", "tokens", "vectors"])
def test_one_value_of_dataset_or_vectors_changes_key(untrained_workspace, array_name):
    experiment = load_plan(untrained_workspace, "demo_split-static-ce")
    dataset, corpus = untrained_workspace.load_inputs("grid", "demo_split", "static")
    arrays = {
        "targets": dataset.targets,
        "roles": dataset.roles,
        "tokens": dataset.tokens.tokens,
        "vectors": corpus.vectors,
    }
    arrays[array_name].flat[-1] += 1
    loader = RunContextLoader(lambda *names: (dataset, corpus))
    assert loader.compute_key(experiment) != compute_key(untrained_workspace)


def test_dvc_root_shares_store_between_copies(workspace, tmp_path, trained_jobs, monkeypatch):
    temporary_workspace = copy_workspace(workspace, tmp_path / "copy")
    with monkeypatch.context() as patch:
        patch.setenv("DVC_ROOT", str(workspace.root))
        train.run_stage(temporary_workspace, "demo_split-ngrams")
    assert len(trained_jobs) == 2
    assert not (temporary_workspace.root / RUN_STORE_DIRECTORY).exists()

    trained_jobs.clear()
    train.run_stage(workspace, "demo_split-ngrams")
    assert trained_jobs == []


def test_study_uses_store_of_enclosing_dvc_project(tmp_path, monkeypatch):
    monkeypatch.delenv("DVC_ROOT", raising=False)
    (tmp_path / ".dvc").mkdir()
    store = open_project_run_store(tmp_path / "studies/weighting")
    assert store.directory == tmp_path / RUN_STORE_DIRECTORY
