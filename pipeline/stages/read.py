"""Reads a user's file that params.yaml names."""

from pipeline.experiment.workspace import Workspace
from pipeline.io.user_dataset import read_user_dataset


def run_stage(workspace: Workspace, name: str) -> None:
    """Write the rows of `datasets.NAME`."""
    read_user_dataset(workspace.config.datasets[name]).save(workspace.get_user_rows_path(name))
