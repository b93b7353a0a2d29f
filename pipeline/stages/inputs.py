"""Every stage before training as one, which keeps a study's dvc.yaml short."""

from pipeline.experiment.workspace import Workspace
from pipeline.stages import fetch, plan, prepare, vectors


def run_stage(workspace: Workspace) -> None:
    """Fetch and prepare every dataset, and write the plans and the word vectors."""
    for grid, name in workspace.list_datasets():
        fetch.run_stage(workspace, grid, name)
        prepare.run_stage(workspace, grid, name)
    plan.run_stage(workspace)
    vectors.run_stage(workspace)
