"""Turns downloads into rows, which are the same bytes on every machine."""

from pipeline.data.download import fetch_file
from pipeline.data.raw_dataset import RawDataset
from pipeline.data.sources import SOURCES
from pipeline.experiment.workspace import Workspace


def run_stage(workspace: Workspace, grid: str, name: str) -> None:
    """Write the rows of the dataset `name`, a public one or the user's."""
    if name in workspace.config.datasets:
        raw_dataset = RawDataset.load(workspace.get_user_rows_path(name))
    else:
        source = SOURCES[name]
        paths = [fetch_file(file, workspace.config.mirror) for file in source.files]
        raw_dataset = RawDataset(
            rows=list(source.parse(*paths)),
            tokeniser=source.tokeniser,
            credit=source.credit,
            task_type=source.task_type,
            is_leaked=source.is_leaked,
        )
        if source.true_labels:
            file, parse = source.true_labels
            true_rows = parse(fetch_file(file, workspace.config.mirror))
            raw_dataset.true_labels = [label for _, label, _ in true_rows]
    raw_dataset.save(workspace.get_rows_path(grid, name))
