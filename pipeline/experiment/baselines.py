"""Fits a dataset's baselines on all its splits."""

from functools import partial

from pipeline.data.corpus import Corpus
from pipeline.data.dataset import Dataset
from pipeline.experiment.config import ExecutorConfig
from pipeline.experiment.executor import run_jobs
from pipeline.experiment.result_files import ExperimentResults
from pipeline.inference.model import get_model_class, parse_model_config
from pipeline.training.baselines import fit_baselines
from pipeline.training.config import BASELINES, ExperimentConfig
from pipeline.training.context import RunContext


def run_baselines(
    experiment: ExperimentConfig,
    dataset: Dataset,
    corpus: Corpus,
    executor: ExecutorConfig,
    title: str = "baselines",
) -> list[ExperimentResults]:
    """Return the results of each of `BASELINES`, at the noise rates and metric of `experiment`."""
    network = {"kind": dataset.task_type.sparse_model}
    ngrams = (
        get_model_class(network).featurise(parse_model_config(network), corpus).blocks["ngrams"]
    )
    jobs = [
        partial(
            fit_baselines, RunContext(experiment, dataset, ngrams, run_index, rate, noise_kind=kind)
        )
        for rate, kind in experiment.list_noise_conditions()
        for run_index in range(dataset.metadata.run_count)
    ]
    executor = executor.model_copy(update={"device": "cpu"})
    runs_by_split = list(run_jobs(jobs, len(jobs), title, executor, 40 * ngrams.counts.nnz))
    return [
        ExperimentResults(
            experiment.model_copy(update={"objective": name}),
            [runs[name] for runs in runs_by_split],
        )
        for name in BASELINES
    ]
