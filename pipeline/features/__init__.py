"""Turns texts into the inputs of linear heads; `FeatureExtractor` is the contract."""

from abc import ABC, abstractmethod
from typing import ClassVar

from numpy import ndarray
lazy from scipy.sparse import csr_matrix

from pipeline.data.corpus import Corpus


class FeatureExtractor[Features](ABC):
    """Produces one block of a linear head's inputs.

    Extraction is stateless, so it runs once for all splits. The state is fitted on each split's
    training rows, and is saved with the model.
    """

    name: ClassVar[str]  # of its block in `HeadFeatures`
    state_names: ClassVar[tuple[str, ...]]  # of its arrays in a saved model

    @abstractmethod
    def extract_features(self, corpus: Corpus) -> tuple[Features, list[str]]:
        """Return the features of all texts, and notes for the user. It must learn nothing."""

    @abstractmethod
    def fit_state(
        self, features: Features, train_rows: ndarray, class_count: int
    ) -> dict[str, ndarray]:
        """Return the arrays that `load_state` takes, under `state_names`."""

    @abstractmethod
    def load_state(self, state: dict[str, ndarray]) -> None:
        """Take this extractor's arrays from `state`, which may hold others too."""

    @abstractmethod
    def transform_features(self, features: Features) -> csr_matrix | ndarray:
        """Return float32 inputs (text, feature), sparse or dense, under the loaded state."""

    @abstractmethod
    def estimate_memory_bytes(self, features: Features) -> int:
        """Return an upper estimate of the memory that these features take during training."""

    def compute_coverage(self, features: Features) -> ndarray | None:
        """Return the share (text) of features that training saw; None if it reads any text."""
        return None
