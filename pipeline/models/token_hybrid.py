"""A linear head per token, on its spelling, its neighbours and a frozen encoder's states."""

from typing import Annotated, override

from pydantic import Field

from pipeline.features import FeatureExtractor
from pipeline.features.token_states import TokenStateExtractor
from pipeline.features.token_templates import TokenTemplateExtractor
from pipeline.models.parts.encoder_settings import EncoderSettings
from pipeline.models.parts.head import TOKEN_TRAIN, Head, NgramSettings


class TokenHybridSettings(NgramSettings, EncoderSettings):
    # The layers to read, each as a share of the encoder's layer count. A sentence encoder's
    # last layers say less about single words, and are then not computed.
    depths: Annotated[list[Annotated[float, Field(gt=0, le=1)]], Field(min_length=1)] = [0.33, 0.5]


class TokenHybrid(Head):
    Settings = TokenHybridSettings
    presets = {"token_hybrid": {"network": {"min_documents": 2}, "train": TOKEN_TRAIN}}
    row_unit = "token"

    @classmethod
    @override
    def create_extractors(cls, network: TokenHybridSettings) -> list[FeatureExtractor]:
        return [
            TokenTemplateExtractor(network.min_documents),
            TokenStateExtractor(network.pinned_encoder, network.depths),
        ]
