"""A frozen encoder's sentence embeddings."""

from typing import override

import numpy as np
from numpy import ndarray

from pipeline.data.corpus import Corpus
from pipeline.features import FeatureExtractor
from pipeline.features.encoder.config import PinnedEncoder
lazy from pipeline.features.encoder.frozen import encode_texts


class EmbeddingExtractor(FeatureExtractor[ndarray]):
    """Centres vectors on the training rows, and divides them by their mean norm there."""

    name = "vectors"
    state_names = ("centre", "spread")

    def __init__(self, encoder: PinnedEncoder | None = None) -> None:
        """Without `encoder`, the model's own `featurise` must supply the vectors."""
        self.encoder = encoder

    @override
    def extract_features(self, corpus: Corpus) -> tuple[ndarray, list[str]]:
        assert self.encoder is not None
        return encode_texts(self.encoder, corpus)

    @override
    def fit_state(
        self, features: ndarray, train_rows: ndarray, class_count: int
    ) -> dict[str, ndarray]:
        # Dimensions are not standardised one by one, since some are constant.
        train_vectors = features[train_rows]
        centre = train_vectors.mean(axis=0, dtype=float).astype(np.float32)
        mean_norm = max(np.linalg.norm(train_vectors - centre, axis=1).mean(), 1e-6)
        return {"centre": centre, "spread": np.array([mean_norm], np.float32)}

    @override
    def load_state(self, state: dict[str, ndarray]) -> None:
        self._centre = state["centre"]
        self._mean_norm = state["spread"]

    @override
    def transform_features(self, features: ndarray) -> ndarray:
        normalized: ndarray = (features - self._centre) / self._mean_norm
        return normalized

    @override
    def estimate_memory_bytes(self, features: ndarray) -> int:
        return 4 * features.nbytes
