"""Tokenizes and splits a dataset."""

from pipeline.data.dataset import save_dataset
from pipeline.data.prepare import prepare_dataset
from pipeline.data.raw_dataset import RawDataset
from pipeline.experiment.workspace import Workspace


def run_stage(workspace: Workspace, grid: str, name: str) -> None:
    """Write the dataset `name`, split by the protocol of `grid`."""
    raw_dataset = RawDataset.load(workspace.get_rows_path(grid, name))
    dataset, corpus = prepare_dataset(
        name, raw_dataset, workspace.config.get_evaluation_config(grid)
    )
    save_dataset(workspace.get_prepared_path(grid, name), dataset, corpus)
