"""Selects the encoder, and its weight beside the n-grams, in a pilot search with ce alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pipeline.comparison.model_selection import ValidationPredictions
from pipeline.data.dataset import DatasetMetadata
from pipeline.experiment.config import Config
from pipeline.experiment.plan import resolve_models, update_experiment
from pipeline.experiment.result_files import ExperimentResults
from pipeline.experiment.trials import build_trials
from pipeline.training.config import ExperimentConfig

ENCODER_WEIGHTS = (1.0, 0.5, 2.0, 0.0)  # the first stays unless another is better
MIN_Z_SCORE = 1.0


class EncoderSelection(NamedTuple):
    """For one model."""

    weight: float  # selected on all validation rows, for the final model
    weights_by_run: list[float]  # each selected without its run's test rows


def build_pilot_experiments(
    config: Config, experiments: Sequence[ExperimentConfig], metadata: DatasetMetadata
) -> list[ExperimentConfig]:
    """Return an experiment per weight, for each hybrid model whose weight the user has not set."""
    models = resolve_models(config)
    pilots = []
    for model, template in {
        e.model: e for e in experiments if e.network["kind"] == "hybrid"
    }.items():
        trials = [trial for e in experiments if e.model == model for trial in e.trials]
        if not all(trial.train.tune and trial.train.encoder_weight is None for trial in trials):
            continue
        (trial, *_) = build_trials(config, "ce", models[model].train, metadata)
        for weight in ENCODER_WEIGHTS:
            fields = {"objective": f"encoder_weight_{weight}", "noise": template.noise[:1]}
            trials = [trial.with_training_options(encoder_weight=weight)]
            pilots.append(update_experiment(template, trials=trials, **fields))
    return pilots


def select_encoders(
    pilots: Sequence[ExperimentResults], metadata: DatasetMetadata, select_model: bool
) -> dict[str, EncoderSelection]:
    """Return the weights by model name.

    Args:
        pilots: The results of `build_pilot_experiments`.
        metadata: Of their dataset.
        select_model: Whether to leave out the models that are the best for no run.
    """
    first = pilots[0].experiment
    validation = ValidationPredictions(
        [p.runs for p in pilots], metadata.load_task_type(), first.metric
    )
    masks = [np.ones(len(validation.targets), bool)]
    for run_index in range(len(pilots[0].runs)):
        masks.append(
            validation.find_usable_rows(run_index, metadata.is_time_ordered)
            if metadata.fold_count
            else masks[0]
        )
    indices_by_model = np.arange(len(pilots)).reshape(-1, len(ENCODER_WEIGHTS))
    best = np.array(
        [[_select_weight(validation, i, mask) for mask in masks] for i in indices_by_model]
    )
    scores = [
        [validation.compute_score(*pair) for pair in zip(row, masks, strict=True)] for row in best
    ]
    model_indices = np.unique(np.argmax(scores, axis=0)) if select_model else range(len(best))
    selections = {}
    for model_index in model_indices:
        weight, *weights_by_run = (
            ENCODER_WEIGHTS[i % len(ENCODER_WEIGHTS)] for i in best[model_index]
        )
        selections[pilots[best[model_index, 0]].experiment.model] = EncoderSelection(
            weight, weights_by_run
        )
    return selections


def _select_weight(validation: ValidationPredictions, indices: ndarray, mask: ndarray) -> int:
    """Return the best of `indices` on the rows of `mask`, if it clearly beats the first."""
    best = max(indices, key=lambda index: validation.compute_score(index, mask))
    return int(best if validation.is_better(best, indices[0], mask, MIN_Z_SCORE) else indices[0])
