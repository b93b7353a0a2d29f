"""A whole training step against standard PyTorch layers, on one core.

Usage, after `make`: python -m benchmarks.step
"""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import torch
from numpy import ndarray

from benchmarks.harness import measure_seconds, print_row
from benchmarks.reference_steps import (
    Step,
    create_cnn_step,
    create_dense_linear_step,
    create_embedding_bag_step,
)
from pipeline.common.hardware import use_single_thread
from pipeline.common.machine import describe_machine
from pipeline.experiment.workspace import Workspace
from pipeline.models.cnn import Cnn
from pipeline.models.parts.words import WordModel
from pipeline.training.backends.sequential import Trainer

ROUND_COUNT = 5
type Timer = Callable[[], float]  # returns the seconds per step


def split_into_batches(rows: ndarray, batch_size: int) -> list[ndarray]:
    """Return the complete batches of `rows`, in order."""
    batch_count = len(rows) // batch_size
    return np.split(rows[: batch_count * batch_size], batch_count)


def create_step_timer(step: Step, batches: list[ndarray]) -> Timer:
    """Return a timer of one pass of `step` over `batches`."""

    def measure_steps() -> float:
        start_time = time.perf_counter()
        for rows in batches:
            step(rows)
        return (time.perf_counter() - start_time) / len(batches)

    return measure_steps


def create_epoch_timer(trainer: Trainer) -> Timer:
    """Return a timer of a whole epoch, so that batching and deferred updates are counted."""
    step_count = len(trainer.context.train_rows) / trainer.settings.batch_size
    return lambda: measure_seconds(trainer.train_epoch) / step_count


def create_matmul_timer(trainer: Trainer, batches: list[ndarray]) -> Timer:
    """Return a lower bound's timer: the one matrix product, in oneDNN's own memory layout."""
    assert isinstance(trainer.model, Cnn)
    taps = trainer.model.taps.detach().flatten(0, 1)
    word_counts = [len(trainer.batcher(rows, torch.tensor(rows)).words) for rows in batches]
    inputs = torch.rand(round(np.mean(word_counts)), taps.shape[1]).to_mkldnn()
    weight = taps.to_mkldnn()
    return create_step_timer(lambda _: torch.nn.functional.linear(inputs, weight), batches)


def run_timers(timers: dict[str, Timer]) -> dict[str, float]:
    """Return each timer's median milliseconds over interleaved rounds, after one to warm up."""
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(ROUND_COUNT + 1)]
    return {name: 1000 * median(seconds[name] for seconds in rounds[1:]) for name in timers}


def create_trainer(workspace: Workspace, experiment_name: str) -> Trainer:
    """Return the trainer of the experiment's first run; a CNN's is quantized."""
    (experiment_id,) = workspace.find_experiments(experiment_name)
    context = workspace.create_runner().loader.create_context(workspace.load_plan(experiment_id))
    experiment = context.experiment
    if experiment.network["kind"] == "cnn":
        experiment = experiment.model_copy(
            update={"network": experiment.network | {"quantize": True}}
        )
    return Trainer(replace(context, experiment=experiment), experiment.trials[0])


def measure_cnn(trainer: Trainer) -> dict[str, float]:
    """Return the milliseconds per step of our CNN, of each reference and of the lower bound."""
    assert isinstance(trainer.model, Cnn)
    texts = trainer.model.map_to_vocabulary(trainer.context.features)
    shuffled_rows = np.random.default_rng(0).permutation(trainer.context.train_rows)
    sorted_rows = shuffled_rows[np.argsort(texts.lengths[shuffled_rows], kind="stable")]
    batches = split_into_batches(shuffled_rows, trainer.settings.batch_size)[:12]
    sorted_batches = split_into_batches(sorted_rows, trainer.settings.batch_size)
    timers = {
        "ours": create_epoch_timer(trainer),
        "padded": create_step_timer(create_cnn_step(trainer, texts), batches),
        "sorted": create_step_timer(create_cnn_step(trainer, texts), sorted_batches),
        "conv2d": create_step_timer(create_cnn_step(trainer, texts, use_conv2d=True), batches[:2]),
        "matmul": create_matmul_timer(trainer, batches),
    }
    return run_timers(timers)


def benchmark_cnn(workspace: Workspace) -> None:
    """Print the table of the CNN's step on every dataset and model of the grid."""
    print("| Dataset | Model | Ours, ms | Floor, ms | Conv1d, padded | Conv1d, sorted | Conv2d |")
    print("|---|---|--:|--:|--:|--:|--:|")
    grid = workspace.config.grid
    speedup_rows = []
    for dataset in grid.datasets:
        for model in grid.models:
            times = measure_cnn(create_trainer(workspace, f"{dataset}-{model}-ce"))
            speedups = [times[name] / times["ours"] for name in ("padded", "sorted", "conv2d")]
            speedup_rows.append(speedups)
            time_cells = f"{times['ours']:.2f}", f"{times['matmul']:.2f}"
            print_row(dataset, model, *time_cells, *(f"{speedup:.1f}×" for speedup in speedups))
    means = map(geometric_mean, zip(*speedup_rows, strict=True))
    print_row("Geometric mean", "", "", "", *(f"{mean:.1f}×" for mean in means))


def benchmark_linear_model(workspace: Workspace, dataset: str) -> None:
    """Print the step time of the model `linear` and of both references."""
    trainer = create_trainer(workspace, f"{dataset}-linear-ce")
    assert isinstance(trainer.model, WordModel)
    bags = trainer.model.map_to_vocabulary(trainer.context.features)
    shuffled_rows = np.random.default_rng(0).permutation(trainer.context.train_rows)
    batches = split_into_batches(shuffled_rows, trainer.settings.batch_size)
    timers = {
        "ours": create_epoch_timer(trainer),
        "nn.Linear": create_step_timer(create_dense_linear_step(trainer, bags), batches),
        "nn.EmbeddingBag": create_step_timer(create_embedding_bag_step(trainer, bags), batches),
    }
    times = run_timers(timers)
    for name, milliseconds in times.items():
        ratio = milliseconds / times["ours"]
        print(f"{dataset} linear, {name}: {milliseconds:.2f} ms a step, {ratio:.1f}×")


@use_single_thread()
def main() -> None:
    """Run both benchmarks on the workspace in the working directory."""
    print(describe_machine(), "\n")
    workspace = Workspace.load(Path("params.yaml"))
    benchmark_cnn(workspace)
    print()
    benchmark_linear_model(workspace, "20news")


if __name__ == "__main__":
    main()
