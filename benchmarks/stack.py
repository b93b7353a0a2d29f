"""Batched training of linear heads against training one at a time, on one core.

Usage: python -m benchmarks.stack
"""

import math
import time
import warnings
from collections.abc import Callable
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from sklearn.linear_model import SGDClassifier
from torch import nn
from torch.nn import functional

from benchmarks.corpora import create_comparison_context, create_long_texts, load_frames
from benchmarks.harness import measure_seconds, print_row
from pipeline.common.hardware import use_single_thread
from pipeline.common.machine import describe_machine
from pipeline.inference.linear_model import LinearInputs, LinearModel
from pipeline.inference.model import get_model_class, parse_model_config
from pipeline.training.backends import create_backend
from pipeline.training.backends.batched_linear import compute_batch_size
from pipeline.training.context import RunContext
from pipeline.training.search import INITIAL_RATE_STEPS, LEARNING_RATE_FACTOR


class RunTimes(NamedTuple):
    """The CPU seconds per run of each implementation."""

    batched: float
    embedding_bag: float
    sgd_classifier: float


def create_embedding_bag_run(context: RunContext, inputs: LinearInputs) -> Callable[[], object]:
    """Return a function that trains `nn.EmbeddingBag` with sparse gradients on ready batches."""
    settings = context.experiment.trials[0].train
    batch_count = math.ceil(len(context.train_rows) / compute_batch_size(context, settings))
    batches = []
    for rows in np.array_split(context.train_rows, batch_count):
        matrix = inputs.sparse[rows]
        bag_arrays = matrix.indices, matrix.indptr[:-1], matrix.data
        arrays = *bag_arrays, inputs.dense[rows], context.targets[rows]
        batches.append(list(map(torch.as_tensor, arrays)))

    def train_model() -> None:
        bag = nn.EmbeddingBag(inputs.sparse.shape[1], context.class_count, mode="sum", sparse=True)
        layer = nn.Linear(inputs.dense.shape[1], context.class_count, bias=False)
        sgd = torch.optim.SGD([nn.init.zeros_(bag.weight), layer.weight], settings.lr)
        for *bag_inputs, dense_inputs, targets in batches * settings.epochs:
            sgd.zero_grad()
            functional.cross_entropy(bag(*bag_inputs) + layer(dense_inputs), targets).backward()
            sgd.step()

    return train_model


def create_sgd_classifier_run(context: RunContext, inputs: LinearInputs) -> Callable[[], object]:
    """Return a function that fits scikit-learn's `SGDClassifier` for the same number of epochs."""
    rows = context.train_rows
    epoch_count = context.experiment.trials[0].train.epochs
    features = sparse.hstack([inputs.sparse[rows], inputs.dense[rows]], "csr")
    model = SGDClassifier("log_loss", penalty=None, max_iter=epoch_count, tol=None)
    return lambda: model.fit(features, context.targets[rows])


def measure_cpu_seconds(function: Callable[[], object], repeat_count: int) -> float:
    """Return this thread's least CPU time over `repeat_count` calls of `function`."""
    return min(measure_seconds(function, time.thread_time) for _ in range(repeat_count))


@use_single_thread()
def measure_run_times(context: RunContext) -> tuple[int, RunTimes]:
    """Return the number of batched runs, which is every trial at each initial rate, and the times.

    Only the batched time includes fitting TF-IDF and scoring the validation and test rows.
    """
    network = context.experiment.network
    model_class = get_model_class(network)
    assert issubclass(model_class, LinearModel)
    model = model_class.fit_extractors(
        parse_model_config(network), context.features, context.train_rows, context.class_count
    )
    inputs = model.transform_features(context.features)
    trials = [
        trial.with_learning_rate(trial.train.lr * LEARNING_RATE_FACTOR**exponent)
        for trial in context.experiment.trials
        for exponent in INITIAL_RATE_STEPS
    ]

    def train_batched() -> object:
        return [output.result for output in create_backend(context).train_runs(trials)]

    return len(trials), RunTimes(
        batched=measure_cpu_seconds(train_batched, 2) / len(trials),
        embedding_bag=measure_cpu_seconds(create_embedding_bag_run(context, inputs), 2),
        sgd_classifier=measure_cpu_seconds(create_sgd_classifier_run(context, inputs), 1),
    )


def main() -> None:
    """Print the table, on the first fold of `compare` with the trials of all its losses."""
    warnings.simplefilter("ignore")
    print(describe_machine())
    short_frames = {name: load_frames(name)[0] for name in ("mr", "goemotions", "clinc150")}
    long_frames = {
        f"{name} × 12": create_long_texts(frame, 2000, 12) for name, frame in short_frames.items()
    }
    print("| Texts | Classes | Runs | Ours, s | `EmbeddingBag`, s | `SGDClassifier`, s | Ratio |")
    speedups = []
    for name, frame in (short_frames | long_frames).items():
        context, _ = create_comparison_context(frame, {"objectives": ["blend"]})
        run_count, times = measure_run_times(context)
        speedup = min(times.embedding_bag, times.sgd_classifier) / times.batched
        speedups.append(speedup)
        time_cells = (f"{seconds:.3f}" for seconds in times)
        print_row(name, context.class_count, run_count, *time_cells, f"{speedup:.1f}×")
    print(f"| Geometric mean | | | | | | {geometric_mean(speedups):.1f}× |")


if __name__ == "__main__":
    main()
