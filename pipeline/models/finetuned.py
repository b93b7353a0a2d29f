"""A pretrained encoder with a linear layer on top, trained end to end."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, override

import numpy as np
import torch
from numpy import ndarray
from torch import nn

from pipeline.common.settings import Fraction
from pipeline.data.corpus import Corpus
from pipeline.data.token_sequences import TokenSequences
from pipeline.features.encoder.pretrained import (
    PretrainedEncoder,
    has_bfloat16,
    load_shared_encoder,
)
from pipeline.features.encoder.tokenization import describe_truncation
from pipeline.models.parts.batches import PaddedBatch, PaddingBatcher
from pipeline.models.parts.encoder_settings import EncoderSettings
from pipeline.training.classifier import Batcher, Classifier, Output
from pipeline.training.config import TrainingConfig
from pipeline.training.context import RunContext
from pipeline.training.optimisers import Optimiser

WEIGHT_DECAY = 0.01
OUTPUT_RATE_FACTOR = 10  # the output layer and a loss's parameters are not pretrained
BATCHES_PER_BUCKET = 32  # rows are sorted by length within a bucket, so batches vary by epoch


class FinetunedSettings(EncoderSettings):
    warm_up: Fraction = 0.1  # of the steps; the learning rate then falls to 0


class TokenizedTexts(NamedTuple):
    texts: TokenSequences
    truncated_count: int


class Finetuned(Classifier):
    Settings = FinetunedSettings
    presets = {
        "finetuned": {
            "train": {"epochs": 4, "batch_size": 32, "optimiser": "adam", "lr": 1e-4, "l2": 0.0}
        }
    }
    max_chunk_tokens = 2048

    def __init__(
        self, network: FinetunedSettings, class_count: int, trains_on_cpu: bool = False
    ) -> None:
        super().__init__()
        self.pretrained = PretrainedEncoder(network.pinned_encoder)
        self.warm_up = network.warm_up
        self.feature_count = self.pretrained.size
        # Vectors of norm 1 would keep the scores small for most of a short run.
        modules = self.pretrained.modules
        self.encoder = nn.Sequential(*(m for m in modules if type(m).__name__ != "Normalize"))
        self.output = nn.Linear(self.pretrained.size, class_count)
        if trains_on_cpu and hasattr(modules[0], "auto_model"):
            # With dropout, PyTorch's own attention falls back to float32 there: twice as slow.
            modules[0].auto_model.set_attn_implementation("eager")

    @classmethod
    @override
    def featurise(cls, network: FinetunedSettings, corpus: Corpus) -> TokenizedTexts:
        texts, is_truncated = load_shared_encoder(network.pinned_encoder).tokenize(corpus.texts)
        return TokenizedTexts(texts, int(is_truncated.sum()))

    @classmethod
    @override
    def get_notes(cls, features: TokenizedTexts) -> Sequence[str]:
        return describe_truncation(features.truncated_count)

    @classmethod
    @override
    def validate_training_config(cls, settings: TrainingConfig) -> None:
        if settings.optimiser != "adam":
            raise ValueError(f"it requires train.optimiser='adam', got {settings.optimiser!r}")

    @classmethod
    @override
    def start(cls, network: FinetunedSettings, context: RunContext) -> Self:
        return cls(network, context.class_count, context.device == "cpu")

    @classmethod
    @override
    def restore(
        cls, network: FinetunedSettings, arrays: dict[str, ndarray], metadata: dict[str, Any]
    ) -> Self:
        return cls(network, len(metadata["classes"])).load_arrays(arrays)

    @classmethod
    @override
    def estimate_memory_bytes(cls, context: RunContext) -> int:
        max_length = int(context.features.texts.lengths.max())
        batch_token_count = context.experiment.trials[0].train.batch_size * max_length
        return (2 << 30) + 400_000 * batch_token_count

    @override
    def batcher(self, features: TokenizedTexts) -> Batcher:
        return PaddingBatcher(features.texts, self.device)

    @override
    def order_epoch_rows(self, shuffled: ndarray, lengths: ndarray, batch_size: int) -> ndarray:
        """Return batches of similar length in random order; an incomplete one stays last."""
        complete, remainder = np.split(shuffled, [len(shuffled) // batch_size * batch_size])
        buckets = np.arange(len(complete)) // (BATCHES_PER_BUCKET * batch_size)
        batches = complete[np.lexsort([lengths[complete], buckets])].reshape(-1, batch_size)
        return np.append(self.dropout_rng.permutation(batches), remainder)

    @override
    def output_layer(self) -> list[nn.Parameter]:
        return list(self.output.parameters())

    @override
    def forward(self, batch: PaddedBatch) -> Output:
        is_real = torch.arange(batch.tokens.shape[1], device=self.device) < batch.lengths[:, None]
        with torch.autocast(self.device.type, torch.bfloat16, enabled=has_bfloat16(self.device)):
            features = self.pretrained.embed(self.encoder, batch.tokens.long(), is_real)
        return Output(self.output(features), features)

    @override
    def optimiser(
        self, l2_by_parameter: dict[nn.Parameter, float], settings: TrainingConfig, step_count: int
    ) -> Optimiser:
        encoder_parameters = set(self.encoder.parameters())
        pretrained = [p for p in l2_by_parameter if p in encoder_parameters]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in pretrained if p.dim() > 1], "weight_decay": WEIGHT_DECAY},
            {"params": [p for p in pretrained if p.dim() <= 1]},
        ]
        groups += [
            {"params": [parameter], "lr": OUTPUT_RATE_FACTOR * settings.lr, "weight_decay": l2}
            for parameter, l2 in l2_by_parameter.items()
            if parameter not in encoder_parameters
        ]
        adam = torch.optim.AdamW(groups, settings.lr, weight_decay=0, fused=True)
        return _ScheduledAdam(adam, max(1, round(self.warm_up * step_count)), step_count)


class _ScheduledAdam(Optimiser):
    """AdamW with a linear warm-up, and then a linear decay to 0."""

    def __init__(self, adam: torch.optim.AdamW, warm_up_step_count: int, step_count: int) -> None:
        def compute_rate_factor(step: int) -> float:
            decay_step_count = max(step_count - warm_up_step_count, 1)
            return min((step + 1) / warm_up_step_count, (step_count - step) / decay_step_count)

        self.adam = adam
        self.schedule = torch.optim.lr_scheduler.LambdaLR(adam, compute_rate_factor)

    @override
    def step(self) -> None:
        self.adam.step()
        self.schedule.step()
        self.adam.zero_grad()
