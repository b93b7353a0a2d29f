"""Makes a runnable copy of the pipeline."""

import shutil
import subprocess
from pathlib import Path

from pipeline.common.errors import UserError
from pipeline.common.plugins import PACKAGE
from pipeline.experiment.config_loader import load_config, parse_setting
from pipeline.experiment.parameter_file import format_parameter_file
from pipeline.experiment.plan import resolve_models

# A wheel carries these under template/ (see pyproject.toml); a checkout has them at its root.
PROJECT_FILES = (
    "dvc.yaml",
    ".dvc/config",
    ".dvc/.gitignore",
    ".dvcignore",
    ".gitattributes",
    ".gitignore",
    "data/own/.gitkeep",
)


def create_project(directory: Path, settings: list[str]) -> None:
    """Create a git and DVC project in `directory`, with the `key=value` `settings` applied."""
    changes = [parse_setting(setting) for setting in settings]
    resolve_models(load_config(*changes))
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise UserError(f"{directory} exists and is not empty; choose a new directory")
    if not shutil.which("git"):
        raise UserError("DVC needs git; install it first")
    template = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parent
    # Stages depend on the code, so the project needs a copy of its own to track and edit.
    shutil.copytree(
        PACKAGE, directory / "pipeline", ignore=shutil.ignore_patterns("template", "*.pyc")
    )
    for name in PROJECT_FILES:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(template / name, directory / name)
    (directory / "params.yaml").write_text(format_parameter_file(*changes), "utf-8")
    subprocess.run(["git", "init", "--quiet"], cwd=directory, check=True)
