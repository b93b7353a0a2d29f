"""A linear head on a frozen encoder's vectors."""

from typing import override

from pipeline.features import FeatureExtractor
from pipeline.features.embeddings import EmbeddingExtractor
from pipeline.models.parts.encoder_settings import EncoderSettings
from pipeline.models.parts.head import TRAIN, Head


class Encoder(Head):
    Settings = EncoderSettings
    presets = {"encoder": {"train": TRAIN}}

    @classmethod
    @override
    def create_extractors(cls, network: EncoderSettings) -> list[FeatureExtractor]:
        return [EmbeddingExtractor(network.pinned_encoder)]
