"""Trains the runs that a run store lacks, in one pool of workers."""

import logging
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pipeline.common.errors import UserError
from pipeline.experiment.config import ExecutorConfig
from pipeline.experiment.context_loader import RunContextLoader, Split
from pipeline.experiment.result_files import ExperimentResults
from pipeline.experiment.run_store import RunStore
from pipeline.inference.model import get_model_class
from pipeline.training.backends import create_backend, get_backend_class
from pipeline.training.config import ExperimentConfig
from pipeline.training.context import RunContext
from pipeline.training.run_result import RunResult, SelectedTrial
lazy from pipeline.experiment.digest import compute_code_digest
lazy from pipeline.experiment.executor import run_jobs
lazy from pipeline.training.search import retrain_selected_trial, tune_experiments
lazy from pipeline.training.verification import apply_verified_labels

logger = logging.getLogger(__name__)
_local_code_digests: set[str] = set()


class _Job(NamedTuple):
    """Experiments to train together on one split."""

    experiments: dict[str, ExperimentConfig]  # by their key in the run store
    split: Split
    selection: SelectedTrial | None  # replaces the search


class ExperimentRunner:
    """Runs experiments on the inputs of `loader`, and keeps each finished run in `store`."""

    def __init__(
        self,
        loader: RunContextLoader,
        store: RunStore,
        executor: ExecutorConfig,
        run_count: int | None = None,
    ) -> None:
        """With `run_count`, only so many of each experiment's folds or seeds are run."""
        self.run_count = run_count
        self.loader = loader
        self.store = store
        self.executor = executor

    def is_finished(self, experiment: ExperimentConfig) -> bool:
        """Return whether the store has every run of `experiment`."""
        runs = self.store.get_runs(self.loader.compute_key(experiment))
        return runs.keys() >= set(self.loader.list_splits(experiment, self.run_count))

    def get_results(self, experiment: ExperimentConfig) -> ExperimentResults:
        """Return the stored runs of a finished `experiment`."""
        key = self.loader.compute_key(experiment)
        runs = [
            self.store.get_runs(key)[split]
            for split in self.loader.list_splits(experiment, self.run_count)
        ]
        return ExperimentResults(experiment, runs, self.store.get_notes(key), key)

    def train_experiments(
        self, experiments: Sequence[ExperimentConfig], title: str | None = None
    ) -> None:
        """Train every run of `experiments` that the store lacks. `title` labels the progress."""
        unfinished = [experiment for experiment in experiments if not self.is_finished(experiment)]
        finished_count = len(experiments) - len(unfinished)
        if finished_count and len(experiments) > 1 and title is None:
            logger.info(
                "resuming: %d of %d experiments are finished", finished_count, len(experiments)
            )
        if not unfinished:
            return
        if title is None:
            title = unfinished[0].name if len(unfinished) == 1 else f"{len(unfinished)} experiments"
        batches = group_experiments(unfinished)
        job_bytes = 0
        shares_search = []
        for batch in batches:
            context = self.loader.create_context(batch[0])
            job_bytes = max(job_bytes, create_backend(context).estimate_memory_bytes())
            shares_search.append(_shares_first_search(context))
        while True:
            job_lists = map(self._generate_ready_jobs, batches, shares_search, strict=True)
            jobs = [job for job_list in job_lists for job in job_list]
            if not jobs:
                return
            calls = (partial(_run_job, self._create_job_context(job), job) for job in jobs)
            for runs, notes in run_jobs(
                calls, len(jobs), f"{title}, split", self.executor, job_bytes
            ):
                for key, run in runs.items():
                    self.store.add_run(key, run, notes)

    def _generate_ready_jobs(
        self, batch: list[ExperimentConfig], shares_search: bool
    ) -> Iterator[_Job]:
        """Yield a job per split with a missing run, unless it waits for the first seed's search."""
        experiments = {self.loader.compute_key(experiment): experiment for experiment in batch}
        for split in self.loader.list_splits(batch[0], self.run_count):
            missing = {k: e for k, e in experiments.items() if split not in self.store.get_runs(k)}
            if not missing:
                continue
            if not shares_search or split.run_index == 0:
                yield _Job(missing, split, None)
                continue
            (key,) = missing
            if first_run := self.store.get_runs(key).get(split._replace(run_index=0)):
                yield _Job(missing, split, first_run.chosen[0])

    def _create_job_context(self, job: _Job) -> RunContext:
        return self.loader.create_context(next(iter(job.experiments.values())), job.split)


def group_experiments(experiments: Sequence[ExperimentConfig]) -> list[list[ExperimentConfig]]:
    """Return `experiments` in the batches that their backends train together."""
    batches: dict[Hashable, list[ExperimentConfig]] = {}
    for experiment in experiments:
        key = get_backend_class(experiment.network).get_batch_key(experiment)
        batches.setdefault(key, []).append(experiment)
    return list(batches.values())


def _shares_first_search(context: RunContext) -> bool:
    """Return whether the first seed's search serves all seeds: for slow models with a test set.

    A fold always has its own search, since its validation rows are other folds' test rows.
    """
    is_batched = get_backend_class(context.experiment.network).is_batched
    has_test_set = context.dataset.metadata.test_row_count > 0
    return context.experiment.has_search and has_test_set and not is_batched


def _run_job(context: RunContext, job: _Job) -> tuple[dict[str, RunResult], Sequence[str]]:
    """Train in a worker. Return the runs by key, and the model's notes on the texts."""
    experiments = list(job.experiments.values())
    _validate_code_digests(experiments)
    experiments = [experiment.select_for_run(context.run_index) for experiment in experiments]
    context = replace(context, experiment=experiments[0])
    if context.experiment.uses_verified_labels:
        context = apply_verified_labels(context)
    if job.selection:
        runs = [retrain_selected_trial(context, job.selection)]
    else:
        runs = tune_experiments(context, experiments)
    notes = get_model_class(context.experiment.network).get_notes(context.features)
    return dict(zip(job.experiments, runs, strict=True)), notes


def _validate_code_digests(experiments: Sequence[ExperimentConfig]) -> None:
    """Raise a UserError unless this process has the code that `experiments` were planned with."""
    for experiment in experiments:
        # A process keeps the code that it has imported, so it checks each digest once.
        with suppress(FileNotFoundError, ValueError):  # it may lack a term's or the model's file
            if experiment.code not in _local_code_digests:
                _local_code_digests.add(compute_code_digest(experiment))
        if experiment.code not in _local_code_digests:
            raise UserError(
                f"{experiment.name}: a worker has other training code or terms than were planned; "
                "install this copy of lossbench on every worker, and plan again after an edit"
            )
