"""Lets DVC track inputs that may be absent: a local vector file or encoder, a study's results.

A stage cannot depend on a file only when there is one. So later stages depend on these links, or
on an empty file. A link also keeps `dvc repro` from training the study that it points into.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from pipeline.common import storage
from pipeline.data.word_vectors import list_vector_files
from pipeline.experiment.workspace import READINGS, Workspace

SCALED_STUDY_FILE = f"{READINGS}/scaled.json"


def run_stage(workspace: Workspace) -> None:
    """Recreate `data/links`."""
    directory = workspace.root / "data/links"
    shutil.rmtree(directory, ignore_errors=True)
    vectors_path = workspace.config.local_vectors
    _link_files(list_vector_files(vectors_path) if vectors_path else [], directory / "vectors")
    encoder_path = workspace.config.encoder.directory
    _link_files(
        storage.list_visible_files(encoder_path) if encoder_path else [], directory / "encoder"
    )
    if (workspace.root / SCALED_STUDY_FILE).is_file():
        workspace.scaled_study_path.symlink_to(f"../../{SCALED_STUDY_FILE}")


def _link_files(paths: Iterable[Path], directory: Path) -> None:
    """Fill `directory` with a numbered link per path, and an empty file for DVC to hash."""
    storage.write_atomically(directory / "empty", b"")
    for index, path in enumerate(paths):
        (directory / str(index)).symlink_to(path.resolve())
