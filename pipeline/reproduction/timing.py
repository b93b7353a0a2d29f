"""The CNN paper's Table 5: all objectives on one split, interleaved in one process.

The experiments' own times cannot serve, since they may come from different machines.
"""

from typing import Any

from pipeline.common.hardware import CpuTimer, use_single_thread
from pipeline.experiment.context_loader import RunContextLoader
from pipeline.experiment.workspace import Workspace
from pipeline.training.backends.sequential import Trainer
from pipeline.training.context import RunContext

TIMED_MODELS = ("static", "rand", "nonstatic", "linear")  # the first of these that the grid has


@use_single_thread()
def measure_epoch_times(workspace: Workspace) -> list[dict[str, Any]]:
    """Return a row per dataset and objective of the grid, with its CPU `seconds` per epoch."""
    config = workspace.config
    model = next((name for name in TIMED_MODELS if name in config.grid.models), None)
    if model is None:
        return []
    loader = RunContextLoader(workspace.load_inputs)
    rows = []
    for dataset in config.grid.datasets:
        contexts = {
            item.objective: loader.create_context(workspace.load_plan(item))
            for item in workspace.find_experiments(f"{dataset}-{model}")
            if item.grid == "grid"
        }
        for objective, seconds in _time_interleaved_epochs(contexts, config.timing.epochs).items():
            rows.append(
                {"dataset": dataset, "model": model, "objective": objective, "seconds": seconds}
            )
    return rows


def _time_interleaved_epochs(
    contexts: dict[str, RunContext], epoch_count: int
) -> dict[str, list[float]]:
    """Return each context's CPU seconds per epoch, after one epoch of warm-up."""
    trainers = {}
    for name, context in contexts.items():
        trial = context.experiment.trials[0].with_training_options(epochs=epoch_count + 1)
        trainers[name] = Trainer(context, trial)
    seconds: dict[str, list[float]] = {name: [] for name in contexts}
    for _ in range(epoch_count + 1):
        for name, trainer in trainers.items():
            timer = CpuTimer()
            with timer.measure():
                trainer.train_epoch()
            seconds[name].append(round(timer.seconds, 6))
    return {name: times[1:] for name, times in seconds.items()}
