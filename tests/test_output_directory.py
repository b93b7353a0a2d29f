"""A rerun of `compare` loses no file, and a killed run leaves no copy of the texts."""

import errno
import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure

from pipeline import compare
from pipeline.comparison import fit
from tests.test_estimates import SETTINGS
from tests.test_exports import INPUT_DIRECTORY

DATA = INPUT_DIRECTORY / "three_topics.csv"
OTHER_DATA = INPUT_DIRECTORY / "plus_minus.csv"


@pytest.fixture(scope="module", autouse=True)
def skip_drawing():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", lambda *_, **__: None)
        yield


def run_compare(data, directory):
    return compare(data, out=directory, settings=[*SETTINGS, "protocol.folds=2", "train.epochs=1"])


@pytest.fixture(scope="module")
def first_output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("first")
    run_compare(DATA, directory)
    return directory


@pytest.fixture
def output_directory(first_output, tmp_path):
    return shutil.copytree(first_output, tmp_path / "out")


def read_published_files(directory):
    paths = directory / "audit.csv", directory / "model.safetensors", *directory.glob("reports/**")
    return {path: path.read_bytes() for path in paths if path.is_file()}


def test_rerun_keeps_edited_and_added_files(output_directory):
    added_names = "reports/notes.txt", "reports/tables/mine.csv", "data/prepared/train.csv"
    for name in ("audit.csv", "reports/README.md", *added_names):
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (output_directory / name).write_text(f"my {name}")
    (output_directory / "model.safetensors").chmod(0o600)
    answer = run_compare(OTHER_DATA, output_directory).answer
    for name in added_names:
        assert (output_directory / name).read_text() == f"my {name}"
    backups = {path.name: path.read_text() for path in output_directory.glob("backup/1/**/*.*")}
    assert backups == {"audit.csv": "my audit.csv", "README.md": "my reports/README.md"}
    assert "backup/1/audit.csv" in answer
    assert len(pd.read_csv(output_directory / "audit.csv")) == 60
    assert (output_directory / "model.safetensors").stat().st_mode & 0o777 == 0o600

    (output_directory / "audit.csv").write_text("second edit")
    run_compare(OTHER_DATA, output_directory)
    assert (output_directory / "backup/1/audit.csv").read_text() == "my audit.csv"
    assert [path.read_text() for path in output_directory.glob("backup/2/*")] == ["second edit"]


def test_input_inside_output_directory_is_preserved(output_directory):
    (output_directory / "data/prepared").mkdir(parents=True)
    path = shutil.copy(OTHER_DATA, output_directory / "data/prepared/train.csv")
    run_compare(path, output_directory)
    assert path.read_bytes() == OTHER_DATA.read_bytes()
    assert not (output_directory / "backup").exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device that is always full")
@pytest.mark.parametrize("name", ["index.html", "metrics.json"])
def test_full_disk_leaves_previous_output_intact(output_directory, monkeypatch, name):
    def open_on_full_disk(path, mode="r", *arguments, **options):
        if name in path.name and mode == "wb":
            path.touch()
            path = Path("/dev/full")
        return open_file(path, mode, *arguments, **options)

    open_file = Path.open
    expected = read_published_files(output_directory)
    monkeypatch.setattr(Path, "open", open_on_full_disk)
    with pytest.raises(OSError, match=f"No space left.*{output_directory}.*{name}"):
        run_compare(OTHER_DATA, output_directory)
    assert read_published_files(output_directory) == expected


def test_failed_rename_is_rolled_back(output_directory, monkeypatch):
    def replace_unless_locked(source, target):
        if target == output_directory / "reports/index.html" and ".previous" not in source.parts:
            raise OSError(errno.EBUSY, "locked", str(target))
        return replace(source, target)

    (output_directory / "audit.csv").write_text("mine")
    replace = Path.replace
    expected = read_published_files(output_directory)
    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    with pytest.raises(OSError, match="locked"):
        run_compare(OTHER_DATA, output_directory)
    assert read_published_files(output_directory) == expected


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_killed_run_leaves_no_text(tmp_path, monkeypatch, signal_number):
    monkeypatch.setattr(fit, "refit_model", lambda *_: os.kill(os.getpid(), signal_number))

    def run_in_fork():
        torch.set_num_threads(1)  # the parent's threads are not in a fork
        run_compare(DATA, tmp_path)

    process = multiprocessing.get_context("fork").Process(target=run_in_fork, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == -signal_number
    contents = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert len(contents) > 3
    assert not any(b"refund" in content for content in contents)


def test_audit_file_round_trips_texts_and_labels(tmp_path):
    frame = pd.read_csv(OTHER_DATA)
    frame.loc[:2, "text"] = ["=1+1 refund", "'-quoted", "@ann thanks"]
    run_compare(frame, tmp_path / "out")
    csv_path = shutil.copy(tmp_path / "out/audit.csv", tmp_path / "copy.csv")
    workbook_path = tmp_path / "copy.xlsx"
    pd.read_csv(csv_path).to_excel(workbook_path, index=False)
    for path in (csv_path, workbook_path):
        comparison = run_compare(path, None)
        assert comparison.model.classes == ["+", "-"]
        assert sorted(comparison.audit.text) == sorted(frame.text)
