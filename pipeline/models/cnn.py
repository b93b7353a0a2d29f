"""Kim's CNN: embedding, convolutions, ReLU, max over time, dropout, linear."""

import math
from typing import Annotated, Any, override

import numpy as np
import torch
from numpy import ndarray
from numpy.random import Generator
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from pipeline.common.settings import Fraction
from pipeline.kernels.compilation import HAS_AVX2
from pipeline.kernels.quantized_convolution import has_similar_norms
from pipeline.models.parts.batches import (
    PackedBatch,
    PackingBatcher,
    PaddedBatch,
)
from pipeline.models.parts.packed import PackedModel
from pipeline.models.parts.pooled_conv import compute_pooled_convolution
from pipeline.models.parts.words import Embedded, TokenizedCorpus, create_parameter
from pipeline.training.classifier import Batcher, Output


class CnnSettings(Embedded):
    widths: Annotated[list[PositiveInt], Field(min_length=1)]
    filters: PositiveInt  # per width
    dropout: Fraction
    # The filters' initial values:
    filter_sd: PositiveFloat = 0.1
    filter_bias: float = 0.1
    quantize: bool = True  # whether training convolves in int8, given AVX2


def _create_preset(
    embedding: int | str, frozen: bool, filters: int, lr: float, l2: float
) -> dict[str, Any]:
    network = {"embedding": embedding, "frozen": frozen, "widths": [3, 4, 5], "filters": filters}
    return {
        "network": network | {"dropout": 0.5, "quantize": False},  # as in the committed results
        "train": {"epochs": 50, "batch_size": 128, "optimiser": "adam", "lr": lr, "l2": l2},
    }


class Cnn(PackedModel):
    Settings = CnnSettings
    presets = {
        "rand": _create_preset(128, frozen=False, filters=128, lr=1e-3, l2=0.35),
        "static": _create_preset("pretrained", frozen=True, filters=64, lr=5e-4, l2=0.4),
        "nonstatic": _create_preset("pretrained", frozen=False, filters=64, lr=5e-4, l2=0.4),
    }

    @override
    def build(self, network: CnnSettings, classes: int, random: Generator) -> None:
        self.widths = np.array(network.widths)
        self.dropout = network.dropout
        self.can_quantize = (
            network.quantize and HAS_AVX2 and has_similar_norms(self.table.detach().numpy())
        )
        self.feature_count = len(network.widths) * network.filters
        taps_shape = sum(network.widths), network.filters, self.table.shape[1]
        self.taps = create_parameter(network.filter_sd * _draw_truncated_normal(taps_shape, random))
        self.tap_bias = create_parameter(np.full(self.feature_count, network.filter_bias))
        glorot_bound = np.sqrt(6 / (self.feature_count + classes))
        weight = random.uniform(-glorot_bound, glorot_bound, (classes, self.feature_count))
        self.weight = create_parameter(weight)
        self.bias = create_parameter(np.zeros(classes))

    @property
    @override
    def precision(self) -> str:
        return "int8" if self.can_quantize and self.table.is_cpu else "float32"

    @override
    def batcher(self, features: TokenizedCorpus) -> Batcher:
        if not self.table.is_cpu:
            return super().batcher(features)
        texts = self.map_to_vocabulary(features)
        return PackingBatcher(texts, len(self.table), gap=int(self.widths.max()))

    @override
    def output_layer(self) -> list[nn.Parameter]:
        return [self.weight, self.bias]

    @override
    def forward(self, batch: PackedBatch | PaddedBatch) -> Output:
        text_count = len(batch.starts if isinstance(batch, PackedBatch) else batch.lengths)
        mask = self._draw_dropout_mask((text_count, len(self.tap_bias)))
        is_quantized = self.training and self.can_quantize
        features = compute_pooled_convolution(
            batch, self.table, self.taps, self.tap_bias, self.widths, mask, is_quantized
        )
        return Output(functional.linear(features, self.weight, self.bias), features)

    def _draw_dropout_mask(self, shape: tuple[int, int]) -> Tensor:
        """Return 0 for a dropped feature, and otherwise the factor that preserves the mean."""
        if not self.training:
            return torch.ones(shape, device=self.table.device)
        scale = 1 / (1 - self.dropout)
        if not self.table.is_cpu:
            return (torch.rand(shape, device=self.table.device) >= self.dropout) * scale
        # Four draws from each raw 64-bit word, which is several times faster than drawing floats.
        size = shape[0] * shape[1]
        raw_words = self.dropout_rng.bit_generator.random_raw(math.ceil(size / 4))
        draws = raw_words.view(np.uint16)[:size]
        mask = (draws >= round(self.dropout * 2**16)).astype(np.float32)
        mask *= scale
        return torch.from_numpy(mask.reshape(shape))


def _draw_truncated_normal(shape: tuple[int, ...], rng: Generator) -> ndarray:
    """Return standard normal values, redrawn until they lie within ±2."""
    values = rng.standard_normal(shape)
    while (is_outside := np.abs(values) > 2).any():
        values[is_outside] = rng.standard_normal(is_outside.sum())
    return values
