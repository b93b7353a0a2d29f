"""Hyperparameter search on one split. Validation scores choose, alike for every objective."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.common.errors import UserError
from pipeline.inference.linear_model import LinearModel
from pipeline.inference.model import Model
from pipeline.training.backends import create_backend
from pipeline.training.blend import Blend
from pipeline.training.config import ExperimentConfig, TrialConfig
from pipeline.training.context import RunContext
from pipeline.training.run_result import RunResult, SelectedTrial

LEARNING_RATE_FACTOR = 3  # between neighbouring learning rates
INITIAL_RATE_STEPS = (0, -1, 1)
MAX_RATE_STEP = 6


class SearchPoint(NamedTuple):
    trial_index: int
    rate_step: int  # the trial's rate is multiplied by LEARNING_RATE_FACTOR to this power


class HyperparameterSearch:
    """Searches some trials of one experiment.

    With `train.tune` it runs each at three learning rates, and extends the range while the best
    rate lies on its edge.
    """

    def __init__(self, experiment: ExperimentConfig, trial_indices: Sequence[int]) -> None:
        self.experiment = experiment
        self.trial_indices = trial_indices
        self.results: dict[SearchPoint, RunResult | None] = {}  # None if the run diverged

    def get_trial(self, point: SearchPoint) -> TrialConfig:
        """Return the settings to train `point` with."""
        trial = self.experiment.trials[point.trial_index]
        return trial.with_learning_rate(trial.train.lr * LEARNING_RATE_FACTOR**point.rate_step)

    def select_best_point(self) -> SearchPoint:
        """Return the best so far. A tie goes to the smallest rate step, then the first trial."""

        def get_ranking_key(point: SearchPoint) -> tuple[float, int, int]:
            result = self.results[point]
            return result.best_dev if result else -1, -abs(point.rate_step), -point.trial_index

        return max(sorted(self.results), key=get_ranking_key)

    def propose_points(self) -> list[SearchPoint]:
        """Return the points to train next, or none if the search has ended."""
        trials = self.experiment.trials
        if not self.results:
            return [
                SearchPoint(index, step)
                for index in self.trial_indices
                for step in (INITIAL_RATE_STEPS if trials[index].train.tune else [0])
            ]
        best = self.select_best_point()
        if not trials[best.trial_index].train.tune:
            return []
        tried_steps = [p.rate_step for p in self.results if p.trial_index == best.trial_index]
        result = self.results[best]
        has_failed = result is None or result.is_collapsed  # then either direction may help
        return [
            SearchPoint(best.trial_index, step)
            for step in (min(tried_steps) - 1, max(tried_steps) + 1)
            if abs(step) <= MAX_RATE_STEP and (has_failed or abs(step - best.rate_step) == 1)
        ]

    def create_result(self, context: RunContext) -> RunResult:
        """Return the best run's result, with the list of all that were tried."""
        best = self.select_best_point()
        best_result = self.results[best]
        if best_result is None:
            raise _create_divergence_error(self.experiment, context)
        tried = [
            (point.trial_index, self.get_trial(point).train.lr, result and result.best_dev)
            for point, result in self.results.items()
        ]
        chosen = [SelectedTrial(best.trial_index, self.get_trial(best).train.lr)]
        return best_result.model_copy(
            update={"trial": best.trial_index, "chosen": chosen, "tried": tried}
        )


def tune_experiments(
    context: RunContext, experiments: Sequence[ExperimentConfig]
) -> list[RunResult]:
    """Return a result per experiment. They differ from the context's only in their objective."""
    backend = create_backend(context)
    blends = {experiment.name: Blend(context) for experiment in experiments if experiment.is_blend}
    searches = [
        HyperparameterSearch(experiment, trial_indices)
        for experiment in experiments
        for trial_indices in experiment.group_trials_by_member()
    ]
    while request_groups := _group_proposals(searches):
        trials = [search.get_trial(point) for (search, point), *_ in request_groups]
        outputs = backend.train_runs(trials)
        for requests, trial, output in zip(request_groups, trials, outputs, strict=True):
            for search, point in requests:
                search.results[point] = output.result
                if blend := blends.get(search.experiment.name):
                    blend.add_candidate(SelectedTrial(point.trial_index, trial.train.lr), output)

    results = {search.experiment.name: search.create_result(context) for search in searches}
    results |= {name: blend.create_result() for name, blend in blends.items()}
    return [results[experiment.name] for experiment in experiments]


def _group_proposals(
    searches: Sequence[HyperparameterSearch],
) -> list[list[tuple[HyperparameterSearch, SearchPoint]]]:
    """Group the searches' next points by their settings, so a blend shares its members' runs."""
    groups = defaultdict(list)
    for search in searches:
        for point in search.propose_points():
            groups[search.get_trial(point).model_dump_json(exclude={"member"})].append(
                (search, point)
            )
    return list(groups.values())


def retrain_selected_trial(context: RunContext, selection: SelectedTrial) -> RunResult:
    """Return the context's run with a trial and rate that were selected on another split."""
    trial = context.experiment.trials[selection.trial].with_learning_rate(selection.lr)
    (output,) = create_backend(context).train_runs([trial])
    if output.result is None:
        raise _create_divergence_error(context.experiment, context)
    return output.result.model_copy(update={"trial": selection.trial, "chosen": [selection]})


def fit_final_model(context: RunContext, selections: Sequence[SelectedTrial]) -> Model:
    """Train on the context's training rows, and return the model: a weighted sum, if several."""
    trials = [context.experiment.trials[s.trial].with_learning_rate(s.lr) for s in selections]
    outputs = create_backend(context).train_runs(trials, keep_models=True)
    total_weights = None
    for selection, output in zip(selections, outputs, strict=True):
        model = output.model
        if output.result is None or model is None:
            raise _create_divergence_error(context.experiment, context)
        if len(selections) == 1:
            return model
        assert isinstance(model, LinearModel)
        weights = np.multiply(model.weights, selection.weight, out=model.weights)
        if total_weights is None:
            total_weights = weights
        else:
            total_weights += weights
    assert isinstance(model, LinearModel) and total_weights is not None
    return model.copy_with_weights(total_weights)


def _create_divergence_error(experiment: ExperimentConfig, context: RunContext) -> UserError:
    return UserError(
        f"{experiment.name} diverged in run {context.run_index} at noise {context.noise_rate:g}: "
        "its loss or weights are not finite; try a lower train.lr"
    )
