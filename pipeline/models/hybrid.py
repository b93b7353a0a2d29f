"""A linear head on n-grams and on a frozen encoder's vectors."""

from typing import override

from pipeline.features import FeatureExtractor
from pipeline.features.embeddings import EmbeddingExtractor
from pipeline.features.tfidf import TfidfExtractor
from pipeline.models.parts.encoder_settings import EncoderSettings
from pipeline.models.parts.head import TRAIN, Head, NgramSettings


class HybridSettings(NgramSettings, EncoderSettings):
    pass


class Hybrid(Head):
    Settings = HybridSettings
    presets = {"hybrid": {"network": {"min_documents": 2}, "train": TRAIN}}

    @classmethod
    @override
    def create_extractors(cls, network: HybridSettings) -> list[FeatureExtractor]:
        return [TfidfExtractor(network.min_documents), EmbeddingExtractor(network.pinned_encoder)]
