import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from pipeline.experiment.config_loader import load_config, parse_setting
from pipeline.experiment.scaffold import create_project
from pipeline.experiment.workspace import Workspace
from pipeline.stages import inputs
from pipeline.training.backends.sequential import Trainer
from pipeline.training.search import fit_final_model, tune_experiments
from tests.tiny_encoder import write_tiny_encoder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
MIRROR = Path(os.environ.get("LOSSBENCH_MIRROR") or ROOT / "../shared/mirror").resolve()
needs_mirror = pytest.mark.skipif(not MIRROR.is_dir(), reason="no mirror of the real data")

TINY = (
    "grid.datasets=[demo_split]",
    "linear.datasets=[]",
    "vectors.source=demo",
    "protocol.folds=2",
    "protocol.seeds=2",
    "train.epochs=3",
    "models.rand.network.filters=16",
    "models.rand.network.embedding=16",
)
GRID = *TINY, "grid.models=[linear]", "grid.objectives=[ce,correntropy,ensemble]", "run.jobs=1"
ENVIRONMENT = {
    **{f"GIT_{role}_NAME": "test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.org" for role in ("AUTHOR", "COMMITTER")},
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """Point LOSSBENCH_CACHE to a temporary directory, and give git an identity."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (
            ENVIRONMENT | {"LOSSBENCH_CACHE": str(tmp_path_factory.mktemp("cache"))}
        ).items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return write_tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def shell():
    """Yield a function that runs a command line in a directory, and returns its output."""
    script = Path(__file__).with_name("fork_server.py")
    with (
        tempfile.TemporaryDirectory() as shim_directory,
        subprocess.Popen(
            [sys.executable, script, shim_directory], stdout=subprocess.PIPE
        ) as server,
    ):
        assert server.stdout.readline() == b"ready\n"

        def run_command(directory, command, status=0, **variables):
            path = f"{shim_directory}:{os.environ['PATH']}"
            environment = os.environ | {"PATH": path} | variables
            options = {"cwd": directory, "env": environment, "text": True, "capture_output": True}
            process = subprocess.run(["bash", "-ec", command], stdin=subprocess.DEVNULL, **options)
            assert bool(process.returncode) == bool(status), process.stdout + process.stderr
            return process.stderr if status else process.stdout

        yield run_command
        server.kill()


@pytest.fixture(scope="session")
def origin(tmp_path_factory, shell):
    """A project with a tiny grid, whose results are committed."""
    directory = tmp_path_factory.mktemp("origin")
    create_project(directory, GRID)
    shell(directory, "dvc repro && git add --all && git commit --quiet --message results")
    return directory


@pytest.fixture
def clone(origin, tmp_path, shell):
    shell(tmp_path, f"git clone --quiet {origin} .")
    return tmp_path


def create_config(*changes):
    return load_config({"fetch": {"mirror": str(MIRROR)}}, *map(parse_setting, changes))


def prepare_workspace(directory, *changes, base=TINY):
    """Return a workspace in which every stage before training has run."""
    workspace = Workspace(directory, create_config(*base, *changes))
    inputs.run_stage(workspace)
    return workspace


def load_first_context(workspace, name=None):
    """Return the first run's context of the experiment `name`, by default of the first one."""
    experiment_ids = (
        workspace.find_experiments(name) if name else workspace.config.list_experiments()
    )
    return workspace.create_runner().loader.create_context(workspace.load_plan(experiment_ids[0]))


def create_trainer(context):
    return Trainer(context, context.experiment.trials[0])


def train_run(context):
    return tune_experiments(context, [context.experiment])[0]


def train_run_and_model(context):
    run = train_run(context)
    return run, fit_final_model(context, run.chosen)


def get_reproducible_fields(run):
    """Return all fields of `run` except its time and machine."""
    return run.model_dump(exclude={"cpu_seconds", "machine"})
