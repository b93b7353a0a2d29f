"""Fits a dataset's baselines."""

from pipeline.experiment.baselines import run_baselines
from pipeline.experiment.workspace import Workspace
from pipeline.training.config import ExperimentConfig


def run_stage(workspace: Workspace, name: str) -> None:
    """Write a result file per baseline of the dataset `name`."""
    plan = ExperimentConfig.model_validate_json(workspace.get_baseline_plan_path(name).read_bytes())
    dataset, corpus = workspace.load_dataset(plan.grid, name)
    for results in run_baselines(plan, dataset, corpus, workspace.config.run):
        results.save(workspace.get_baseline_path(name, results.experiment.objective))
