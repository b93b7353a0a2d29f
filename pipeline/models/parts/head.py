"""The base of linear heads on fixed features. Their runs train in one batch."""

from typing import Any, override

from pydantic import PositiveInt

from pipeline.features import FeatureExtractor
from pipeline.features.embeddings import EmbeddingExtractor
from pipeline.features.tfidf import TfidfExtractor
from pipeline.inference.linear_model import HeadFeatures, LinearModel
from pipeline.inference.model import ModelConfig

__all__ = ["TOKEN_TRAIN", "TRAIN", "Head", "HeadFeatures", "NgramSettings"]

TRAIN = {"epochs": 8, "batch_size": 256, "optimiser": "sgd", "lr": 90.0, "l2": 0.0, "tune": True}
TOKEN_TRAIN = TRAIN | {"epochs": 4, "lr": 150.0}
DEFAULT_MIN_DOCUMENTS = 2


class NgramSettings(ModelConfig):
    min_documents: PositiveInt = DEFAULT_MIN_DOCUMENTS  # training texts that an n-gram must be in


class Head(LinearModel):
    """A subclass writes `create_extractors`, or a `featurise` that returns `HeadFeatures`."""

    @classmethod
    @override
    def create_extractors(cls, network: Any) -> list[FeatureExtractor]:
        """Return the extractors for the `ngrams` and `vectors` that `featurise` may return."""
        min_documents = getattr(network, "min_documents", DEFAULT_MIN_DOCUMENTS)
        return [TfidfExtractor(min_documents), EmbeddingExtractor()]
