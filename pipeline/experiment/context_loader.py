"""Loads an experiment's inputs, and derives its key in the run store."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from pipeline.common.errors import UserError
from pipeline.data.corpus import Corpus
from pipeline.data.dataset import Dataset
from pipeline.inference.model import get_model_class, parse_model_config
from pipeline.training.config import ExperimentConfig
from pipeline.training.context import RunContext
lazy from pipeline.inference.linear_model import select_linear_network

# From the names of a grid, a dataset and a model. The corpus has that model's word vectors, if any.
type InputLoader = Callable[[str, str, str], tuple[Dataset, Corpus]]


class Split(NamedTuple):
    """Identifies one run of an experiment."""

    noise_rate: float
    noise_kind: str  # "" at the rate 0
    run_index: int


class _InputSummary(NamedTuple):
    digest: str
    run_count: int


class RunContextLoader:
    """Builds run contexts. It holds the features of one dataset and model at a time."""

    def __init__(self, load_inputs: InputLoader, device: str = "cpu") -> None:
        self._load_inputs = load_inputs
        self._device = device
        self._summaries: dict[tuple[str, str, str], _InputSummary] = {}
        self._get_inputs = lru_cache(1)(self._load_and_summarize)
        self._feature_names: tuple[str, str] | None = None  # of the dataset and the model
        self._features_by_kind: dict[str, object] = {}

    def _load_and_summarize(self, names: tuple[str, str, str]) -> tuple[Dataset, Corpus]:
        dataset, corpus = self._load_inputs(*names)
        corpus.device = self._device
        digest = hashlib.sha256(dataset.digest.encode())
        if corpus.vectors is not None:
            digest.update(corpus.vectors.tobytes())
        summary = _InputSummary(digest.hexdigest(), dataset.metadata.run_count)
        if self._summaries.setdefault(names, summary) != summary:
            raise UserError(f"the dataset {names[1]} changed during training; rerun the command")
        return dataset, corpus

    def _get_summary(self, experiment: ExperimentConfig) -> _InputSummary:
        names = _get_input_names(experiment)
        if names not in self._summaries:
            self._get_inputs(names)
        return self._summaries[names]

    def compute_key(self, experiment: ExperimentConfig) -> str:
        """Return a hash of the experiment's settings, code digest, dataset and word vectors."""
        content = experiment.model_dump_json() + self._get_summary(experiment).digest
        return hashlib.sha256(content.encode()).hexdigest()[:32]

    def list_splits(
        self, experiment: ExperimentConfig, run_count: int | None = None
    ) -> list[Split]:
        """Return each noise condition with each fold or seed, of which `run_count` at most."""
        run_indices = range(self._get_summary(experiment).run_count)[:run_count]
        pairs = product(experiment.list_noise_conditions(), run_indices)
        return [Split(*condition, run_index) for condition, run_index in pairs]

    def create_context(
        self, experiment: ExperimentConfig, split: Split | None = None
    ) -> RunContext:
        """Return the context of `split`; by default, of the first run at the lowest noise rate."""
        dataset, corpus = self._get_inputs(_get_input_names(experiment))
        if self._feature_names != (experiment.dataset, experiment.model):
            self._feature_names = experiment.dataset, experiment.model
            self._features_by_kind.clear()
        features = self._get_features(experiment.network, corpus)
        label_model_features = None
        if experiment.uses_linear_features:
            label_model_features = self._get_features(
                select_linear_network(experiment.network), corpus
            )
        noise_rate, noise_kind, run_index = split or Split(experiment.noise[0], "", 0)
        return RunContext(
            experiment,
            dataset,
            features,
            run_index,
            noise_rate,
            self._device,
            label_model_features,
            noise_kind=noise_kind,
        )

    def _get_features(self, network: dict[str, Any], corpus: Corpus) -> object:
        if network["kind"] not in self._features_by_kind:
            features = get_model_class(network).featurise(parse_model_config(network), corpus)
            self._features_by_kind[network["kind"]] = features
        return self._features_by_kind[network["kind"]]


def _get_input_names(experiment: ExperimentConfig) -> tuple[str, str, str]:
    return experiment.grid, experiment.dataset, experiment.model
