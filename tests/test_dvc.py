"""The DVC pipeline on a tiny grid, from a fresh clone."""

import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from pipeline.data import synthetic
from pipeline.experiment.result_files import read_results
from pipeline.experiment.run_store import RUN_STORE_DIRECTORY
from pipeline.experiment.scaffold import create_project
from tests.conftest import GRID, ROOT, get_reproducible_fields

POLL_INTERVAL_SECONDS = 0.02
EXIT_TIMEOUT_SECONDS = 10
# A stage reads its parent's command line, which `shell`'s shims hide.
REAL_DVC = f"PATH={Path(sys.executable).parent}:$PATH dvc"


def parse_trained_objectives(output):
    """Return the objectives of the train stages that DVC ran."""
    return set(re.findall(r"Running stage 'train@\w+-\w+-(\w+)'", output))


def parse_progress_titles(output):
    """Return the title of every pool of jobs that trained: an experiment's name, or a count."""
    return set(re.findall(r"^(.+), split: \d+/\d+", output, re.MULTILINE))


def replace_in_file(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def list_stale_stages(shell, directory, targets=""):
    return set(json.loads(shell(directory, f"dvc status --json {targets}")))


def read_reproducible_runs(path):
    _, runs = read_results(path)
    return list(map(get_reproducible_fields, runs))


def test_sigma_retrains_only_dependent_experiments_and_revert_retrains_none(clone, shell):
    assert parse_trained_objectives(shell(clone, "dvc repro && lossbench remember")) == set()
    assert shell(clone, "git status --porcelain") == ""
    assert list_stale_stages(shell, clone) == set()

    output = shell(clone, "dvc exp run -S loss.sigma=1.0")
    assert parse_trained_objectives(output) == {"correntropy", "ensemble"}
    assert "σ = 1." in (clone / "reports/README.md").read_text()

    shutil.rmtree(clone / RUN_STORE_DIRECTORY)
    output = shell(clone, "dvc exp run -S loss.sigma=1.5 2>&1")
    assert parse_trained_objectives(output) == parse_progress_titles(output) == set()
    assert shell(clone, "git status --porcelain results reports") == ""


def test_one_pool_trains_stale_experiments_that_the_run_cache_lacks(clone, shell):
    shell(clone, "dvc repro && lossbench remember")
    replace_in_file(clone / "params.yaml", "sigma: 1.5", "sigma: 1.0")
    shell(clone, "dvc repro train@demo_split-linear-correntropy")
    shutil.rmtree(clone / RUN_STORE_DIRECTORY)
    replace_in_file(clone / "params.yaml", "sigma: 1.0", "sigma: 1.5")
    replace_in_file(clone / "params.yaml", "ntropy, ensemble]", "ntropy, ensemble, hinge, square]")
    shell(clone, "dvc repro timing")
    output = shell(clone, f"{REAL_DVC} repro 2>&1")
    assert parse_trained_objectives(output) == {"hinge", "square"}
    assert parse_progress_titles(output) == {"2 experiments"}


def test_edit_during_training_leaves_stage_stale(clone, shell):
    assert "dvc commit" not in (ROOT / "Makefile").read_text()
    shell(clone, "dvc repro timing baselines")
    # The plan stage has run, so this is equivalent to an edit during training.
    replace_in_file(clone / "params.yaml", "epochs: 3\n", "epochs: 4\n")
    error = shell(clone, "dvc repro --force --single-item report", status=1)
    assert "changed since the plan stage ran" in error
    assert (clone / "reports/README.md").exists()
    shell(clone, "lossbench remember")
    output = shell(clone, "dvc repro train")
    assert parse_trained_objectives(output) == {"ce", "correntropy", "ensemble"}


def test_stage_fails_if_parameters_change_while_it_runs(clone, shell):
    statement = '    directory = workspace.root / "data/links"\n'
    parameter_edit = '    open("params.yaml", "a").write("#")\n'
    replace_in_file(clone / "pipeline/stages/link.py", statement, parameter_edit + statement)
    assert "was edited during the link stage" in shell(clone, "dvc repro link", status=1)


def test_baselines_and_report_depend_on_code_but_not_comments(clone, shell):
    for name in ("training/backends/sequential.py", "reproduction/timing.py"):
        replace_in_file(clone / "pipeline" / name, '"""', '# A comment.\n"""A docstring. ')
    assert not re.search("Running stage '(train|baselines|timing)", shell(clone, "dvc repro"))

    with (clone / "pipeline/kernels/svm.py").open("a") as file:
        file.write("EDITED = True\n")
    assert list_stale_stages(shell, clone) >= {"plan", "report"}
    shell(clone, "dvc repro plan")
    assert list_stale_stages(shell, clone) == {"baselines@demo_split", "timing", "report"}


def test_local_data_vectors_and_encoder_are_tracked_by_content(tmp_path, shell, tiny_encoder):
    dataset = "datasets.local.files=[local.csv]", "grid.datasets=[local]", "grid.objectives=[ce]"
    models = "grid.models=[static,encoder]", "vectors.source=local.vec", "encoder.name=bert"
    create_project(tmp_path, [*GRID, *dataset, *models])
    shutil.copytree(tiny_encoder, tmp_path / "bert")
    lines = [f"{text},{label}\n" for text, label, _ in synthetic.generate_corpus(90)]
    (tmp_path / "local.csv").write_text("text,label\n" + "".join(lines))
    (tmp_path / "local.vec").write_text("food1 0.5 0.5\n")
    (tmp_path / "local.vec.vectors.npy").write_text("gensim saves large arrays beside the model")
    shell(tmp_path, "dvc repro vectors && lossbench remember")

    for name in ("local.vec", "local.vec.vectors.npy"):
        content = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(content + b"\n")
        assert "vectors" in list_stale_stages(shell, tmp_path, "vectors")
        (tmp_path / name).write_bytes(content)

    plan_path = tmp_path / "data/plan/local-encoder-ce.json"
    vectors_path = tmp_path / "data/vectors/local-static.safetensors"
    rows_path = tmp_path / "data/rows/grid/local.json"
    previous_content = {path: path.read_bytes() for path in (plan_path, vectors_path, rows_path)}
    assert list_stale_stages(shell, tmp_path, "plan vectors") == set()
    replace_in_file(tmp_path / "bert/config.json", "0.1", "0.2")
    assert "plan" in list_stale_stages(shell, tmp_path, "plan")
    replace_in_file(tmp_path / "local.vec", "0.5", "0.25")
    shell(tmp_path, "dvc repro vectors")
    replace_in_file(tmp_path / "local.csv", "food", "meal")
    shell(tmp_path, "dvc repro fetch")
    for path, content in previous_content.items():
        assert path.read_bytes() != content, path


def wait_for_training_processes(dvc_process):
    """Return DVC's descendants once they include a train stage and two workers, or DVC exits."""
    descendants = []
    while dvc_process.poll() is None:
        children = psutil.Process(dvc_process.pid).children(recursive=True)
        descendants = [child for child in psutil.process_iter(["cmdline"]) if child in children]
        if sum("train" in (child.info["cmdline"] or ()) for child in descendants) >= 3:
            break
        time.sleep(POLL_INTERVAL_SECONDS)
    return descendants


def test_kill_ends_workers_and_repro_resumes_with_project_code(clone, shell):
    replace_in_file(clone / "params.yaml", "jobs: 1", "jobs: 2")
    replace_in_file(clone / "params.yaml", "epochs: 3\n", "epochs: 60\n")
    shell(clone, "dvc repro vectors")
    output = shell(clone, f"{REAL_DVC} repro train@demo_split-linear-ce 2>&1")
    assert parse_progress_titles(output) == {"demo_split-linear-ce"}
    with subprocess.Popen(["dvc", "repro", "train"], cwd=clone, stdout=subprocess.DEVNULL) as dvc:
        descendants = wait_for_training_processes(dvc)
        dvc.kill()
    _, survivors = psutil.wait_procs(descendants, timeout=EXIT_TIMEOUT_SECONDS)
    assert len(descendants) >= 3
    assert [process for process in survivors if process.status() != psutil.STATUS_ZOMBIE] == []

    term_source = "def custom(batch):\n    return batch.miss\n"
    (clone / "pipeline/losses/terms/custom.py").write_text(term_source)
    replace_in_file(clone / "params.yaml", "ntropy, ensemble]", "ntropy, ensemble, custom]")
    finished_path = clone / "results/demo_split-linear-ce.json"
    finished_content = finished_path.read_bytes()
    output = shell(clone, "lossbench repro")
    assert parse_trained_objectives(output) == {"correntropy", "ensemble", "custom"}
    assert finished_path.read_bytes() == finished_content
    assert list_stale_stages(shell, clone) == set()

    custom_path = clone / "results/demo_split-linear-custom.json"
    resumed_runs = read_reproducible_runs(custom_path)
    assert len(resumed_runs[0]["dev"]) == 60
    shutil.rmtree(clone / RUN_STORE_DIRECTORY)
    output = shell(clone, "dvc repro --force --single-item train@demo_split-linear-custom 2>&1")
    assert parse_progress_titles(output) == {"demo_split-linear-custom"}
    assert read_reproducible_runs(custom_path) == resumed_runs


def test_stage_with_stored_runs_imports_no_numerical_library(clone, shell):
    shell(clone, "dvc repro train@demo_split-linear-ce --force")
    (clone / "results/demo_split-linear-ce.json").unlink()
    command = [
        sys.executable,
        *"-X importtime -m pipeline stage train demo_split-linear-ce".split(),
    ]
    imports = subprocess.run(command, cwd=clone, capture_output=True, text=True, check=True).stderr
    assert re.search(r"\| +pydantic$", imports, re.MULTILINE)
    assert not re.search(r"\| +(torch|numba|pandas|scipy|sklearn)$", imports, re.MULTILINE)
    assert len(read_reproducible_runs(clone / "results/demo_split-linear-ce.json")[0]["dev"]) == 3
