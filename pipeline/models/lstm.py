"""A bidirectional LSTM on the word vectors, max-pooled over time."""

from typing import override

import torch
from numpy.random import Generator
from pydantic import PositiveInt
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn

from pipeline.common.settings import Fraction
from pipeline.models.parts.batches import PaddedBatch
from pipeline.models.parts.words import Embedded, WordModel
from pipeline.training.classifier import Output


class LstmSettings(Embedded):
    hidden: PositiveInt  # per direction
    dropout: Fraction


class Lstm(WordModel):
    Settings = LstmSettings
    presets = {
        "lstm": {
            "network": {"embedding": "pretrained", "frozen": True, "hidden": 96, "dropout": 0.3},
            "train": {"epochs": 15, "batch_size": 64, "optimiser": "adam", "lr": 3e-3, "l2": 0.0},
        }
    }
    max_chunk_tokens = 20_000

    @override
    def build(self, network: LstmSettings, classes: int, random: Generator) -> None:
        self.feature_count = 2 * network.hidden
        self.lstm = nn.LSTM(
            self.table.shape[1], network.hidden, batch_first=True, bidirectional=True
        )
        self.dropout = nn.Dropout(network.dropout)
        self.output = nn.Linear(self.feature_count, classes)

    @override
    def output_layer(self) -> list[nn.Parameter]:
        return list(self.output.parameters())

    @override
    def forward(self, batch: PaddedBatch) -> Output:
        # Packed, so that neither direction reads padding. An empty text reads one unknown word.
        tokens = batch.tokens * (batch.lengths[:, None] > 0)
        lengths = batch.lengths.clamp(min=1)
        packed = rnn.pack_padded_sequence(tokens, lengths.cpu(), True, enforce_sorted=False)
        vectors = self.dropout(functional.embedding(packed.data, self.table, padding_idx=0))
        self.lstm.train(torch.is_grad_enabled())  # cuDNN differentiates it only in that mode
        states, _ = self.lstm(rnn.PackedSequence(vectors, *packed[1:]))
        states, _ = rnn.pad_packed_sequence(states, True, padding_value=-torch.inf)
        features = self.dropout(states.amax(dim=1))
        return Output(self.output(features), features)
