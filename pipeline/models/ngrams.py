"""A linear head on TF-IDF of word and character n-grams."""

from typing import override

from pipeline.features import FeatureExtractor
from pipeline.features.tfidf import TfidfExtractor
from pipeline.models.parts.head import TRAIN, Head, NgramSettings


class Ngrams(Head):
    Settings = NgramSettings
    presets = {"ngrams": {"network": {"min_documents": 2}, "train": TRAIN}}

    @classmethod
    @override
    def create_extractors(cls, network: NgramSettings) -> list[FeatureExtractor]:
        return [TfidfExtractor(network.min_documents)]
