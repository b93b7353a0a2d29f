"""A linear head per token, on its spelling and its neighbours."""

from typing import override

from pipeline.features import FeatureExtractor
from pipeline.features.token_templates import TokenTemplateExtractor
from pipeline.models.parts.head import TOKEN_TRAIN, Head, NgramSettings


class TokenFeatures(Head):
    Settings = NgramSettings
    presets = {"token_features": {"network": {"min_documents": 2}, "train": TOKEN_TRAIN}}
    row_unit = "token"

    @classmethod
    @override
    def create_extractors(cls, network: NgramSettings) -> list[FeatureExtractor]:
        return [TokenTemplateExtractor(network.min_documents)]
