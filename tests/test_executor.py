"""Jobs in this process, in local workers and on a local Dask cluster."""

import io
import os
import signal
import sys
import threading
import time
from contextlib import closing

import dask
import pytest
from distributed import Client, LocalCluster

from pipeline.common.errors import UserError
from pipeline.experiment import executor, runner
from pipeline.experiment.config import ExecutorConfig
from pipeline.experiment.context_loader import RunContextLoader
from pipeline.experiment.run_store import RunStore
from pipeline.experiment.runner import ExperimentRunner
from tests.conftest import get_reproducible_fields, prepare_workspace

SETTINGS = "grid.objectives=[ensemble]", "protocol.seeds=3", "train.epochs=6", "grid.noise=[0.1]"
CLUSTER_OPTIONS = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
POLL_INTERVAL_SECONDS = 0.01


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return prepare_workspace(tmp_path_factory.mktemp("executor"), *SETTINGS)


def train_all_runs(workspace, **executor_options):
    """Train into an empty run store, and return the reproducible fields of every run."""
    loader = RunContextLoader(workspace.load_inputs)
    experiment_runner = ExperimentRunner(loader, RunStore(), ExecutorConfig(**executor_options))
    experiments = list(map(workspace.load_plan, workspace.config.list_experiments()))
    experiment_runner.train_experiments(experiments)
    return [
        get_reproducible_fields(run)
        for experiment in experiments
        for run in experiment_runner.get_results(experiment).runs
    ]


@pytest.fixture(scope="module")
def single_worker_runs(workspace):
    return train_all_runs(workspace, jobs=1)


@pytest.fixture(scope="module")
def cluster():
    """A cluster that starts with one worker, and retries a job once after it kills a worker."""
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        LocalCluster(n_workers=1, **CLUSTER_OPTIONS) as local_cluster,
    ):
        yield local_cluster


def run_jobs(jobs, scheduler=None):
    settings = ExecutorConfig(jobs=2, scheduler=scheduler)
    return executor.run_jobs(jobs, len(jobs), "test", settings, job_bytes=0)


def test_two_workers_give_same_results_as_one(workspace, single_worker_runs):
    assert train_all_runs(workspace, jobs=2) == single_worker_runs
    assert single_worker_runs[0] != single_worker_runs[1]


def test_worker_with_different_code_is_rejected(workspace, monkeypatch):
    monkeypatch.setattr(runner, "compute_code_digest", lambda experiment: "other")
    monkeypatch.setattr(runner, "_local_code_digests", set())
    with pytest.raises(UserError, match="other training code"):
        train_all_runs(workspace, jobs=1)


def test_worker_count_fits_cgroup_memory_limit(tmp_path, monkeypatch):
    limit_file = tmp_path / "memory.max"
    limit_file.write_text("3000\n")
    monkeypatch.setattr(executor, "_MEMORY_LIMIT_FILES", [limit_file])
    monkeypatch.setattr(executor.joblib, "cpu_count", lambda: 8)
    for worker_bytes, expected_count in ((1, 8), (1000, 3), (9000, 1)):
        assert executor.count_local_workers(ExecutorConfig(), worker_bytes) == expected_count


def test_killed_local_worker_gives_error_with_resume_advice():
    with pytest.raises(UserError, match=r"worker was killed.*rerun the command to resume"):
        list(run_jobs([lambda: os.kill(os.getpid(), signal.SIGKILL)] * 2))


def test_workers_start_when_stderr_has_no_file_descriptor(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    worker_pids = list(run_jobs([os.getpid] * 2))
    assert len(worker_pids) == 2
    assert os.getpid() not in worker_pids


def test_dask_uses_single_worker_and_worker_that_joins_later(cluster):
    def get_pid_after_delay():
        time.sleep(0.1)
        return os.getpid()

    cluster.scale(1)
    cluster.wait_for_workers(1)
    with closing(run_jobs([get_pid_after_delay] * 600, cluster.scheduler_address)) as worker_pids:
        first_pid = next(worker_pids)
        cluster.scale(2)
        second_pid = next(pid for pid in worker_pids if pid != first_pid)
    assert os.getpid() not in (first_pid, second_pid)


def test_dask_gives_same_results_after_worker_is_killed(cluster, workspace, single_worker_runs):
    cluster.scale(2)
    cluster.wait_for_workers(2)
    with Client(cluster) as client:
        pid_by_address = client.run(os.getpid)
        has_killed_worker = threading.Event()

        def kill_busy_worker():
            for _ in range(3000):
                for address, keys in client.processing().items():
                    if any("_run_job" in str(key) for key in keys):
                        os.kill(pid_by_address[address], signal.SIGKILL)
                        has_killed_worker.set()
                        return
                time.sleep(POLL_INTERVAL_SECONDS)

        threading.Thread(target=kill_busy_worker, daemon=True).start()
        assert train_all_runs(workspace, scheduler=cluster.scheduler_address) == single_worker_runs
        assert has_killed_worker.is_set()


def test_dask_job_that_kills_every_worker_gives_error(cluster):
    with pytest.raises(UserError, match="killed each worker"):
        list(run_jobs([lambda: os._exit(1)], cluster.scheduler_address))
