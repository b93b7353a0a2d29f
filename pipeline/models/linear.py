"""Softmax regression on sparse word counts, as in the noise paper."""

from typing import Any, override

import numpy as np
import torch
from numpy import ndarray
from numpy.random import Generator
from pydantic import PositiveInt
from torch import Tensor, nn

from pipeline.data.corpus import Corpus
from pipeline.inference.model import ModelConfig
from pipeline.kernels import bags
from pipeline.models.parts.batches import PackedBatch, PackingBatcher, create_sparse_gradient
from pipeline.models.parts.packed import PackedModel
from pipeline.models.parts.words import TokenizedCorpus, create_parameter
from pipeline.training.classifier import Batcher, Output
from pipeline.training.context import RunContext


class LinearSettings(ModelConfig):
    min_documents: PositiveInt  # a word must occur in this many training texts


class Linear(PackedModel):
    """Its `table` holds each word's weight for each class."""

    Settings = LinearSettings
    presets = {
        "linear": {
            "network": {"min_documents": 2},
            "train": {"epochs": 30, "batch_size": 128, "optimiser": "adam", "lr": 1e-3, "l2": 0.0},
        }
    }
    is_cpu_only = True

    @classmethod
    @override
    def featurise(cls, network: LinearSettings, corpus: Corpus) -> TokenizedCorpus:
        texts, words = corpus.tokenized
        return TokenizedCorpus(texts.to_bags_of_words(), words)

    @classmethod
    @override
    def select_vocabulary(cls, network: LinearSettings, context: RunContext) -> ndarray:
        features: TokenizedCorpus = context.features
        return features.texts.find_frequent_tokens(context.train_rows, network.min_documents)

    @override
    def initialize_table(
        self, network: LinearSettings, class_count: int, rng: Generator
    ) -> ndarray:
        return np.zeros((len(self.words) + 1, class_count), np.float32)

    @override
    def build(self, network: LinearSettings, classes: int, random: Generator) -> None:
        self.bias = create_parameter(np.zeros(classes))

    @override
    def batcher(self, features: TokenizedCorpus) -> Batcher:
        return PackingBatcher(self.map_to_vocabulary(features), len(self.table), gap=0)

    @override
    def output_layer(self) -> list[nn.Parameter]:
        return [self.table, self.bias]

    @override
    def forward(self, batch: PackedBatch) -> Output:
        return Output(_SparseProduct.apply(self.table, batch) + self.bias, None)


class _SparseProduct(torch.autograd.Function):
    """The product of a batch's word counts with the table, with a sparse gradient."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, batch: PackedBatch) -> Tensor:
        ctx.saved = batch, table.shape
        return torch.from_numpy(bags.compute_logits(table.detach().numpy(), *batch))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        batch, shape = ctx.saved
        gradient_rows = bags.compute_table_gradient(upstream.contiguous().numpy(), *batch)
        return create_sparse_gradient(batch.words, gradient_rows, shape), None
