"""The base of models that look each word up in an embedding table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self, override

import numpy as np
import torch
from numpy import ndarray
from numpy.random import Generator
from pydantic import PositiveFloat, PositiveInt
from torch import nn

from pipeline.data.corpus import Corpus
from pipeline.data.token_sequences import UNKNOWN_TOKEN_ID, TokenSequences
from pipeline.inference.model import ModelConfig
from pipeline.kernels.simd import allocate_zeros
from pipeline.models.parts.batches import PaddingBatcher
from pipeline.training.classifier import Batcher, Classifier
from pipeline.training.context import RunContext


@dataclass(frozen=True)
class TokenizedCorpus:
    texts: TokenSequences
    words: list[str]  # token id n is words[n - 1]
    vectors: ndarray | None = None  # (token id, dimension)


class Embedded(ModelConfig):
    """The settings of a model that starts with word vectors."""

    embedding: PositiveInt | Literal["pretrained"]  # the size of a random one
    frozen: bool  # whether the vectors are left untrained
    embedding_range: PositiveFloat = 0.25  # of a random one's initial values

    @property
    @override
    def reads_vectors(self) -> bool:
        return self.embedding == "pretrained"


class WordModel(Classifier):
    """Provides the vocabulary, padded batches, saving and restoring.

    A subclass writes `build`, `forward` and `output_layer`.
    """

    table: nn.Parameter  # a row per word of the vocabulary, after row 0 for unknown words

    def __init__(
        self,
        network: Any,
        words: list[str],
        table: ndarray | None,
        class_count: int,
        rng: Generator,
    ) -> None:
        super().__init__()
        self.words = words
        if table is None:
            table = self.initialize_table(network, class_count, rng)
        self.table = create_parameter(table, is_trained=not getattr(network, "frozen", False))
        self.build(network, class_count, rng)

    def build(self, network: Any, classes: int, random: Generator) -> None:
        """Add the layers above `self.table`, for `classes` outputs, initialized from `random`."""
        raise NotImplementedError

    def initialize_table(self, network: Any, class_count: int, rng: Generator) -> ndarray:
        """Return the initial embedding table of a model without pretrained vectors."""
        draws = rng.random((len(self.words) + 1, network.embedding), np.float32)
        table: ndarray = (2 * draws - 1) * network.embedding_range
        table[UNKNOWN_TOKEN_ID] = 0
        return table

    @classmethod
    @override
    def featurise(cls, network: Any, corpus: Corpus) -> TokenizedCorpus:
        return TokenizedCorpus(*corpus.tokenized, corpus.vectors)

    @classmethod
    def select_vocabulary(cls, network: Any, context: RunContext) -> ndarray:
        """Return the token ids to embed. As in Kim (2014), a public dataset's cover all rows."""
        features: TokenizedCorpus = context.features
        if context.dataset.metadata.is_user_dataset:
            return features.texts.find_frequent_tokens(context.train_rows, 1)
        return np.arange(1, len(features.words) + 1)

    @classmethod
    @override
    def start(cls, network: Any, context: RunContext) -> Self:
        features: TokenizedCorpus = context.features
        token_ids = cls.select_vocabulary(network, context)
        table = None
        if features.vectors is not None:
            table = features.vectors[np.append(UNKNOWN_TOKEN_ID, token_ids)]
        words = [features.words[token_id - 1] for token_id in token_ids.tolist()]
        return cls(network, words, table, context.class_count, context.create_rng("weights"))

    @cached_property
    def _row_index_by_word(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words, 1)}

    def _find_table_rows(self, features: TokenizedCorpus) -> ndarray:
        """Return the table row for each token id of `features`."""
        table_rows = self._row_index_by_word
        rows = (table_rows.get(word, UNKNOWN_TOKEN_ID) for word in features.words)
        return np.array([UNKNOWN_TOKEN_ID, *rows], np.int32)

    def map_to_vocabulary(self, features: TokenizedCorpus) -> TokenSequences:
        """Return the texts as rows of `table`."""
        return features.texts.map_token_ids(self._find_table_rows(features))

    @override
    def compute_coverage(self, features: TokenizedCorpus) -> ndarray:
        is_in_vocabulary = (
            self._find_table_rows(features)[features.texts.tokens] != UNKNOWN_TOKEN_ID
        )
        cumulative_counts = np.append(0, is_in_vocabulary.cumsum())
        covered_counts = np.diff(cumulative_counts[features.texts.offsets])
        coverage: ndarray = covered_counts / features.texts.lengths.clip(min=1)
        return coverage

    @override
    def batcher(self, features: TokenizedCorpus) -> Batcher:
        return PaddingBatcher(self.map_to_vocabulary(features), self.device)

    @override
    def saved(self) -> tuple[dict[str, ndarray], dict[str, Any]]:
        arrays, _ = super().saved()
        return arrays, {"words": self.words}

    @classmethod
    @override
    def restore(cls, network: Any, arrays: dict[str, ndarray], metadata: dict[str, Any]) -> Self:
        words, table = metadata["words"], arrays["table"]
        if len(table) != len(words) + 1:  # the kernels do not check bounds
            raise ValueError(f"the table has {len(table)} rows for {len(words)} words")
        model = cls(network, words, table, len(metadata["classes"]), np.random.default_rng(0))
        return model.load_arrays(arrays)


def create_parameter(values: ndarray, is_trained: bool = True) -> nn.Parameter:
    """Return a float32 parameter with a copy of `values`."""
    copy = allocate_zeros(values.shape)
    copy[...] = values
    return nn.Parameter(torch.from_numpy(copy), requires_grad=is_trained)
