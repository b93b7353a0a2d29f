"""Training steps of the same models in standard PyTorch layers, with fused Adam."""

from collections.abc import Callable

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn
from torch.nn import functional

from pipeline.data.token_sequences import TokenSequences
from pipeline.models.cnn import Cnn
from pipeline.models.parts.batches import PaddingBatcher
from pipeline.models.parts.words import WordModel
from pipeline.training.backends.sequential import Trainer

type Step = Callable[[ndarray], object]  # trains on one batch of row indices
VERIFIED_ROW_COUNT = 64  # on which a reference CNN must give the same scores


class ReferenceCnn(nn.Module):
    """A copy of `model` in Conv1d or Conv2d layers, which computes the same function."""

    def __init__(self, model: Cnn, use_conv2d: bool) -> None:
        super().__init__()
        self.use_conv2d = use_conv2d
        self.embedding = nn.Embedding.from_pretrained(
            model.table.detach().clone(), freeze=not model.table.requires_grad, padding_idx=0
        )
        self.convolutions = nn.ModuleList()
        widths = model.widths.tolist()
        biases = model.tap_bias.chunk(len(widths))
        for taps, bias in zip(model.taps.split(widths), biases, strict=True):
            width, filter_count, size = taps.shape
            layer: nn.Conv1d | nn.Conv2d
            if use_conv2d:
                layer = nn.Conv2d(1, filter_count, (width, size), padding=(width - 1, 0))
                layer.weight.data.copy_(taps.permute(1, 0, 2)[:, None])
            else:
                layer = nn.Conv1d(size, filter_count, width, padding=width - 1)
                layer.weight.data.copy_(taps.permute(1, 2, 0))
            layer.bias = nn.Parameter(bias.detach().clone())
            self.convolutions.append(layer)
        self.dropout = nn.Dropout(model.dropout)
        class_count, feature_count = model.weight.shape
        self.output = nn.Linear(feature_count, class_count)
        self.output.load_state_dict({"weight": model.weight, "bias": model.bias})

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """Return scores (text, class) from zero-padded `tokens` (text, position)."""
        vectors = self.embedding(tokens)
        vectors = vectors[:, None] if self.use_conv2d else vectors.mT.contiguous()
        features = []
        for layer in self.convolutions:
            windows = layer(vectors).flatten(2)
            padding_counts = tokens.shape[1] - lengths[:, None]
            is_padding = torch.arange(windows.shape[2]) >= windows.shape[2] - padding_counts
            # Added in place, the mask costs nothing in the backward pass.
            windows += torch.where(is_padding | (lengths[:, None] == 0), -torch.inf, 0)[:, None]
            features.append(functional.max_pool1d(windows, windows.shape[2]).squeeze(2))
        scores: Tensor = self.output(self.dropout(torch.cat(features, dim=1).relu()))
        return scores


def _create_step(
    trainer: Trainer,
    model: nn.Module,
    output_layer: nn.Module,
    compute_scores: Callable[[ndarray], Tensor],
) -> Step:
    """Return a cross-entropy step with the trainer's settings, and L2 on `output_layer` alone."""
    settings = trainer.settings
    decayed = set(output_layer.parameters())
    undecayed = [p for p in model.parameters() if p.requires_grad and p not in decayed]
    adam = torch.optim.Adam(
        output_layer.parameters(), settings.lr, weight_decay=settings.l2, fused=True
    )
    adam.add_param_group({"params": undecayed, "weight_decay": 0})

    def train_step(rows: ndarray) -> None:
        adam.zero_grad()
        functional.cross_entropy(compute_scores(rows), trainer.targets[rows]).backward()
        adam.step()

    return train_step


def create_cnn_step(trainer: Trainer, texts: TokenSequences, use_conv2d: bool = False) -> Step:
    """Return a step of Conv1d padded to the batch, or of Conv2d padded to the corpus."""
    assert isinstance(trainer.model, Cnn)
    model = ReferenceCnn(trainer.model, use_conv2d)
    lengths = torch.tensor(texts.lengths)
    all_rows = np.arange(len(lengths))
    tokens = PaddingBatcher(texts, torch.device("cpu"))(all_rows, torch.tensor(all_rows)).tokens
    tokens *= torch.arange(tokens.shape[1]) < lengths[:, None]

    def compute_scores(rows: ndarray) -> Tensor:
        max_length = tokens.shape[1] if use_conv2d else max(1, int(lengths[rows].max()))
        scores: Tensor = model(tokens[rows, :max_length], lengths[rows])
        return scores

    model.eval()
    verified_rows = all_rows[:VERIFIED_ROW_COUNT]
    expected = torch.tensor(trainer.model.compute_scores(trainer.context.features, verified_rows))
    torch.testing.assert_close(compute_scores(verified_rows), expected, atol=1e-4, rtol=1e-4)
    return _create_step(trainer, model.train(), model.output, compute_scores)


def _gather_batch(bags: TokenSequences, rows: ndarray) -> tuple[Tensor, Tensor, Tensor]:
    """Return the concatenated token ids and counts of `rows`, and each row's length."""
    indices = np.concatenate([np.arange(*bags.offsets[row : row + 2]) for row in rows])
    token_ids = torch.from_numpy(bags.tokens[indices].astype(np.int64))
    lengths = torch.from_numpy(bags.offsets[rows + 1] - bags.offsets[rows])
    return token_ids, torch.from_numpy(bags.counts[indices]), lengths


def create_dense_linear_step(trainer: Trainer, bags: TokenSequences) -> Step:
    """Return a step of `nn.Linear` on dense word counts."""
    assert isinstance(trainer.model, WordModel)
    vocabulary_size, class_count = trainer.model.table.shape
    layer = nn.Linear(vocabulary_size, class_count)

    def compute_scores(rows: ndarray) -> Tensor:
        token_ids, counts, lengths = _gather_batch(bags, rows)
        inputs = torch.zeros(len(rows), vocabulary_size)
        inputs[torch.repeat_interleave(lengths), token_ids] = counts
        return functional.linear(inputs, layer.weight, layer.bias)

    return _create_step(trainer, layer, layer, compute_scores)


def create_embedding_bag_step(trainer: Trainer, bags: TokenSequences) -> Step:
    """Return a step of `nn.EmbeddingBag`, weighted by the word counts."""
    assert isinstance(trainer.model, WordModel)
    vocabulary_size, class_count = trainer.model.table.shape
    layer = nn.EmbeddingBag(vocabulary_size, class_count, mode="sum")
    bias = nn.Parameter(torch.zeros(class_count))
    layer.register_parameter("bias", bias)

    def compute_scores(rows: ndarray) -> Tensor:
        token_ids, counts, lengths = _gather_batch(bags, rows)
        scores: Tensor = layer(token_ids, lengths.cumsum(0) - lengths, counts) + bias
        return scores

    return _create_step(trainer, layer, layer, compute_scores)
