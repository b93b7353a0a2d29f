"""A linear head on the features of one or more extractors. It needs no torch."""

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple, Self, override

import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array, csr_matrix, hstack, issparse

from pipeline.data.corpus import Corpus
from pipeline.features import FeatureExtractor
from pipeline.inference.model import Model, get_model_class

BIAS_INPUT = 0.3  # a constant feature; with a larger one the bias oscillates at high rates
MIN_OPEN_COVERAGE = 1e-3  # above 0: an extractor that reads any text still chooses the label


class HeadFeatures:
    """The extracted features of all texts: a block per extractor, under that extractor's `name`."""

    def __init__(
        self,
        ngrams: object = None,
        vectors: ndarray | None = None,
        notes: Sequence[str] = (),
        **other_blocks: object,
    ) -> None:
        blocks = {"ngrams": ngrams, "vectors": vectors, **other_blocks}
        self.blocks = {name: block for name, block in blocks.items() if block is not None}
        self.notes = notes


class LinearInputs(NamedTuple):
    """What a head multiplies, a row per text. Its weights have the sparse features' rows first."""

    sparse: csr_matrix
    dense: ndarray  # float32; the last column is constant, for the bias

    @property
    def feature_count(self) -> int:
        return int(self.sparse.shape[1] + self.dense.shape[1])

    def take_rows(self, rows: ndarray) -> LinearInputs:
        """Return the inputs of `rows` alone."""
        return LinearInputs(self.sparse[rows], self.dense[rows])


class LinearModel(Model):
    """`arrays` holds the extractors' state and, once it is trained, `weights` (feature, class)."""

    backend_name = "batched_linear"

    def __init__(self, extractors: list[FeatureExtractor], arrays: dict[str, ndarray]) -> None:
        self.extractors = extractors
        self.arrays = arrays
        for extractor in extractors:
            extractor.load_state(arrays)

    @classmethod
    def create_extractors(cls, network: Any) -> list[FeatureExtractor]:
        """Return the model's extractors, without state, under its settings `network`."""
        raise NotImplementedError

    @classmethod
    @override
    def featurise(cls, network: Any, corpus: Corpus) -> HeadFeatures:
        features = HeadFeatures()
        for extractor in cls.create_extractors(network):
            features.blocks[extractor.name], notes = extractor.extract_features(corpus)
            features.notes = [*features.notes, *notes]
        return features

    @classmethod
    @override
    def get_notes(cls, features: HeadFeatures) -> Sequence[str]:
        return features.notes

    @classmethod
    def select_extractors(cls, network: Any, features: HeadFeatures) -> list[FeatureExtractor]:
        """Return the extractors that have a block in `features`."""
        extractors = cls.create_extractors(network)
        return [extractor for extractor in extractors if extractor.name in features.blocks]

    @classmethod
    def fit_extractors(
        cls, network: Any, features: HeadFeatures, train_rows: ndarray, class_count: int
    ) -> Self:
        """Return a model without weights, whose extractors are fitted on `train_rows`."""
        extractors = cls.select_extractors(network, features)
        arrays: dict[str, ndarray] = {}
        for extractor in extractors:
            arrays |= extractor.fit_state(features.blocks[extractor.name], train_rows, class_count)
        return cls(extractors, arrays)

    def transform_features(self, features: HeadFeatures) -> LinearInputs:
        """Return the inputs of all texts: every extractor's block, and the bias."""
        blocks = [e.transform_features(features.blocks[e.name]) for e in self.extractors]
        text_count = blocks[0].shape[0]
        sparse_blocks = [block for block in blocks if issparse(block)]
        dense_blocks = [block for block in blocks if not issparse(block)]
        dense_blocks.append(np.full((text_count, 1), BIAS_INPUT, np.float32))
        if len(sparse_blocks) == 1:  # without a copy
            return LinearInputs(sparse_blocks[0], np.hstack(dense_blocks))
        empty_block = csr_matrix((text_count, 0), dtype=np.float32)
        return LinearInputs(hstack([empty_block, *sparse_blocks], "csr"), np.hstack(dense_blocks))

    @property
    def weights(self) -> ndarray:
        return self.arrays["weights"]

    def copy_with_weights(self, weights: ndarray) -> Self:
        """Return a model with the same extractors and these `weights` (feature, class)."""
        model = copy(self)
        model.arrays = self.arrays | {"weights": weights}
        return model

    @override
    def compute_scores(self, features: HeadFeatures, rows: ndarray | None = None) -> ndarray:
        inputs = self.transform_features(features)
        sparse_inputs, dense_inputs = inputs if rows is None else inputs.take_rows(rows)
        sparse_weights, dense_weights = np.split(self.weights, [sparse_inputs.shape[1]])
        scores: ndarray = sparse_inputs @ sparse_weights + dense_inputs @ dense_weights
        return scores

    @override
    def compute_coverage(self, features: HeadFeatures) -> ndarray | None:
        results = [e.compute_coverage(features.blocks[e.name]) for e in self.extractors]
        coverages = [coverage for coverage in results if coverage is not None]
        if not coverages:
            return None
        coverage: ndarray = np.max(coverages, axis=0)
        return coverage if len(coverages) == len(results) else coverage.clip(min=MIN_OPEN_COVERAGE)

    @override
    def fit_similarities(
        self, features: HeadFeatures, rows: ndarray, indicators: csr_array
    ) -> None:
        vectors = self._compute_unit_vectors(features)
        if vectors is not None:
            class_sums = indicators.T.astype(np.float32) @ vectors[rows]
            self.arrays = self.arrays | {"class_means": _normalize_rows(class_sums)}

    @override
    def compute_similarities(self, features: HeadFeatures) -> ndarray | None:
        """Return the largest cosine of the centred vector with a class's mean, given an encoder."""
        vectors = self._compute_unit_vectors(features) if "class_means" in self.arrays else None
        return None if vectors is None else (vectors @ self.arrays["class_means"].T).max(axis=1)

    def _compute_unit_vectors(self, features: HeadFeatures) -> ndarray | None:
        for extractor in self.extractors:
            if extractor.name == "vectors":
                return _normalize_rows(extractor.transform_features(features.blocks["vectors"]))
        return None

    @override
    def saved(self) -> tuple[dict[str, ndarray], dict[str, Any]]:
        return self.arrays, {}

    @classmethod
    @override
    def restore(cls, network: Any, arrays: dict[str, ndarray], metadata: dict[str, Any]) -> Self:
        extractors = cls.create_extractors(network)
        return cls([e for e in extractors if arrays.keys() >= set(e.state_names)], arrays)


def _normalize_rows(vectors: ndarray) -> ndarray:
    normalized: ndarray = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    return normalized


def select_linear_network(network: dict[str, Any]) -> dict[str, Any]:
    """Return the settings `network` if they are a linear head's, and else those of `ngrams`."""
    return network if issubclass(get_model_class(network), LinearModel) else {"kind": "ngrams"}
