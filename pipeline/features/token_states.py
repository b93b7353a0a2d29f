"""A frozen encoder's hidden states, per token."""

from collections.abc import Sequence
from typing import override

import numpy as np
from numpy import ndarray

from pipeline.data.corpus import Corpus
from pipeline.features import FeatureExtractor
from pipeline.features.encoder.config import PinnedEncoder
lazy from pipeline.features.encoder.word_states import encode_words

MAX_FIT_ROWS = 20_000  # enough for a mean and a deviation per dimension


class TokenStateExtractor(FeatureExtractor[ndarray]):
    """Standardises each dimension on the training rows, and scales rows to a norm of about 1."""

    name = "states"
    state_names = ("state_means", "state_factors")

    def __init__(self, encoder: PinnedEncoder, depths: Sequence[float]) -> None:
        """`depths` select the layers, each as a share of the encoder's layer count."""
        self.encoder = encoder
        self.depths = depths

    @override
    def extract_features(self, corpus: Corpus) -> tuple[ndarray, list[str]]:
        return encode_words(self.encoder, self.depths, corpus), []

    @override
    def fit_state(
        self, features: ndarray, train_rows: ndarray, class_count: int
    ) -> dict[str, ndarray]:
        sample = features[train_rows[:: len(train_rows) // MAX_FIT_ROWS + 1]].astype(np.float32)
        deviations = sample.std(axis=0)
        deviations = deviations.clip(min=0.1 * np.median(deviations) + 1e-6)  # some are constant
        factors = 1 / (deviations * features.shape[1] ** 0.5)
        return {"state_means": sample.mean(axis=0), "state_factors": factors.astype(np.float32)}

    @override
    def load_state(self, state: dict[str, ndarray]) -> None:
        self._means = state["state_means"]
        self._factors = state["state_factors"]

    @override
    def transform_features(self, features: ndarray) -> ndarray:
        normalized: ndarray = features - self._means
        normalized *= self._factors
        return normalized

    @override
    def estimate_memory_bytes(self, features: ndarray) -> int:
        return 6 * features.nbytes  # they are float16
