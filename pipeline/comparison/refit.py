"""Trains the selected trials on all training rows, and on folds of them for held-out scores."""

from dataclasses import replace
from functools import partial
from statistics import median_low
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pipeline.comparison.model_selection import get_most_frequent_trials
from pipeline.experiment.config import ExecutorConfig
from pipeline.experiment.executor import run_jobs
from pipeline.inference.saved_model import SavedModel
from pipeline.training.audit import compute_audit_probabilities, compute_audit_scores
from pipeline.training.backends import create_backend
from pipeline.training.context import RunContext
from pipeline.training.run_result import RunResult, SelectedTrial
from pipeline.training.search import fit_final_model
from pipeline.training.verification import apply_verified_labels


class HeldOutScores(NamedTuple):
    """Predictions for `rows` from models that never saw them. Each array has a row per row."""

    rows: ndarray
    scores: ndarray  # (row, class)
    coverage: ndarray
    similarities: ndarray  # empty if the model has none
    targets: ndarray  # the best available labels
    correctness: ndarray  # an unbiased estimate of whether the top score is correct
    audit_scores: ndarray  # (row, audit model, class); empty with verified labels


class RefitOutput(NamedTuple):
    model: SavedModel  # with only the model's own metadata
    held_out: HeldOutScores  # by the dataset's splitter, so for later rows if it is time-ordered
    label_probabilities: ndarray  # (audited row, class), of each row's true label


class _FinalOutput(NamedTuple):
    model: SavedModel
    label_probabilities: ndarray | None  # of all rows, from a label model


def refit_model(
    context: RunContext, runs: list[RunResult], executor: ExecutorConfig
) -> RefitOutput:
    """Refit the trials that `runs` chose most often on all training rows, and on folds of them.

    The folds give out-of-fold scores, for calibration and the audit. No fit has artificial noise.
    """
    dataset = context.dataset
    context = replace(context, noise_rate=0.0)
    backend = create_backend(context)
    if not backend.is_batched:  # no validation rows are left for early stopping
        epochs = median_low(run.best_epoch for run in runs)
        trials = [trial.with_training_options(epochs=epochs) for trial in context.experiment.trials]
        context = replace(
            context, experiment=context.experiment.model_copy(update={"trials": trials})
        )
    selections = get_most_frequent_trials(runs)
    rows = dataset.list_audited_rows()
    train_rows = dataset.list_final_training_rows()

    def run_fits(contexts: list[RunContext], title: str) -> list[HeldOutScores | _FinalOutput]:
        jobs = (partial(_fit_fold, item, selections, len(train_rows)) for item in contexts)
        return list(run_jobs(jobs, len(contexts), title, executor, backend.estimate_memory_bytes()))

    contexts = [
        context.with_training_rows(train_rows),
        *context.create_fold_contexts(rows, train_rows),
    ]
    outputs = run_fits(contexts, "the kept model")
    (final,) = (output for output in outputs if isinstance(output, _FinalOutput))
    held_out = _concatenate_folds(outputs)
    outputs.clear()  # with many classes, the scores are most of the memory
    if final.label_probabilities is None:
        audit_scores = held_out.audit_scores.swapaxes(0, 1)
        label_probabilities = compute_audit_probabilities(
            dataset.task_type, audit_scores, held_out.targets
        )
    else:
        label_probabilities = final.label_probabilities[rows]
    if dataset.metadata.is_time_ordered:
        contexts = context.create_fold_contexts(train_rows, train_rows, is_time_ordered=True)
        held_out = _concatenate_folds(run_fits(contexts, "calibrating on later rows"))
    return RefitOutput(final.model, held_out, label_probabilities)


def _concatenate_folds(outputs: list[HeldOutScores | _FinalOutput]) -> HeldOutScores:
    """Return the folds among `outputs` as one, sorted by row."""
    folds = [output for output in outputs if isinstance(output, HeldOutScores)]
    rows = np.sort(np.concatenate([fold.rows for fold in folds]))
    arrays = []
    for parts in zip(*folds, strict=True):
        shape = sum(map(len, parts)), *parts[0].shape[1:]
        arrays.append(np.empty(shape, np.result_type(*parts)))  # filled without another copy
        for fold, part in zip(folds, parts, strict=True):
            arrays[-1][np.searchsorted(rows, fold.rows[: len(part)])] = part
    return HeldOutScores(*arrays)


def _fit_fold(
    context: RunContext, selections: list[SelectedTrial], final_row_count: int
) -> HeldOutScores | _FinalOutput:
    """Return the scores of the context's test rows or, if it has none, the model."""
    context = apply_verified_labels(context)
    label_probabilities = context.corrections.probabilities if context.corrections else None
    is_batched = create_backend(context).is_batched
    if is_batched:
        # A linear head's scores grow with its rate times its rows. At equal products, thresholds
        # from a fold hold for the final model.
        factor = final_row_count / len(context.train_rows)
        selections = [selection._replace(lr=factor * selection.lr) for selection in selections]
    model = fit_final_model(context, selections)
    model.fit_similarities(
        context.features,
        context.train_rows,
        context.dataset.task_type.build_indicators(
            context.targets[context.train_rows], context.class_count
        ),
    )
    rows = context.test_rows
    if len(rows) == 0:
        return _FinalOutput(SavedModel(*model.saved()), label_probabilities)
    scores = model.compute_scores(context.features, rows)
    coverage = model.compute_coverage(context.features)
    coverage = np.ones(len(rows)) if coverage is None else coverage[rows].astype(float)
    similarities = model.compute_similarities(context.features)
    similarities = np.zeros(0) if similarities is None else similarities[rows]
    if label_probabilities is None:
        targets = context.targets[rows]
        audit_scores = np.stack(compute_audit_scores(context) if is_batched else [scores], 1)
    else:
        targets = context.dataset.task_type.decode_predictions(label_probabilities[rows])
        audit_scores = np.zeros((len(rows), 0, 0))
    targets, correctness = _correct_with_verified_labels(context, scores, targets)
    return HeldOutScores(rows, scores, coverage, similarities, targets, correctness, audit_scores)


def _correct_with_verified_labels(
    context: RunContext, scores: ndarray, targets: ndarray
) -> tuple[ndarray, ndarray]:
    """Return the test rows' `targets` with any verified labels, and their `correctness`."""
    experiment = context.experiment
    predictions = scores.argmax(axis=1)
    targets = targets.copy()
    indicators = context.dataset.task_type.build_indicators(targets, scores.shape[1])
    correctness = indicators[np.arange(len(targets)), predictions].astype(float)
    positions = {row: position for position, row in enumerate(context.test_rows.tolist())}
    for label in experiment.verified:
        if label.row in positions:
            position = positions[label.row]
            targets[position] = label.target
            change = (predictions[position] == label.target) - correctness[position]
            correctness[position] += change * (
                label.weight if experiment.has_verified_sample else 1
            )
    return targets, correctness
