"""Trains experiments into the run store, and writes their result files from it."""

from pipeline.common.errors import UserError
from pipeline.experiment.config import ExperimentId
from pipeline.experiment.result_files import read_lines
from pipeline.experiment.runner import ExperimentRunner, group_experiments
from pipeline.experiment.workspace import Workspace
from pipeline.training.config import ExperimentConfig
lazy from pipeline.experiment.dvc_command import is_reproducing_whole_pipeline
lazy from pipeline.experiment.dvc_run_cache import find_stale_outputs


def run_stage(workspace: Workspace, prefix: str) -> None:
    """Write the results of the experiment `prefix`, or of all objectives of DATASET-MODEL.

    DVC asks for one stage at a time. So other stale experiments train too, and their stages then
    find their runs in the store: all that DVC will reach, in one pool of workers, or else the
    linear heads of the same batch.
    """
    runner = workspace.create_runner()
    requested = {item: workspace.load_plan(item) for item in workspace.find_experiments(prefix)}
    if not all(map(runner.is_finished, requested.values())):
        experiments = list(requested.values())
        if is_reproducing_whole_pipeline():
            experiments += _load_stale_experiments(workspace, requested)
            experiments.sort(key=lambda e: (e.grid, e.dataset, e.model))
        else:
            neighbours = _load_stale_neighbours(workspace, runner, requested)
            batches = group_experiments(experiments + neighbours)
            experiments = [e for batch in batches if batch[0] in experiments for e in batch]
        runner.train_experiments(experiments)
    for experiment_id, experiment in requested.items():
        runner.get_results(experiment).save(workspace.get_results_path(experiment_id))


def _load_stale_experiments(
    workspace: Workspace, requested: dict[ExperimentId, ExperimentConfig]
) -> list[ExperimentConfig]:
    """Return the other experiments whose results DVC will neither keep nor restore."""
    other_ids = [item for item in workspace.config.list_experiments() if item not in requested]
    id_by_path = {workspace.get_results_path(item): item for item in other_ids}
    return [workspace.load_plan(id_by_path[path]) for path in find_stale_outputs(list(id_by_path))]


def _load_stale_neighbours(
    workspace: Workspace, runner: ExperimentRunner, requested: dict[ExperimentId, ExperimentConfig]
) -> list[ExperimentConfig]:
    """Return the other experiments of the same datasets and models without a current result."""
    prefixes = dict.fromkeys(f"{item.dataset}-{item.model}" for item in requested)
    neighbours = [item for prefix in prefixes for item in workspace.find_experiments(prefix)]
    stale = []
    for experiment_id in neighbours:
        if experiment_id in requested or not workspace.get_plan_path(experiment_id).exists():
            continue
        experiment = workspace.load_plan(experiment_id)
        try:
            header, _ = read_lines(workspace.get_results_path(experiment_id), dict)
        except FileNotFoundError, UserError:
            header = {}
        if header.get("inputs") != runner.loader.compute_key(experiment):
            stale.append(experiment)
    return stale
