"""Runs the two default encoders on the CPU without transformers.

Importing that library takes most of a prediction's start and memory. A test compares the vectors
with those of sentence-transformers.
"""

import hashlib
import json
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import NamedTuple, override

import torch
from safetensors import safe_open
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

from pipeline.common import storage
from pipeline.features.encoder.batching import BatchEncoder, select_layers
from pipeline.features.encoder.fast_layers import compute_attention, pack_linear_layer


class BertOptions(NamedTuple):
    """What sentence-transformers would read from an encoder's files. The pooling is the mean."""

    max_token_count: int
    is_normalized: bool


# By the digest of all JSON files, so that an export matches, and any other configuration does not.
_OPTIONS_BY_DIGEST = {
    "497f5c52d0a6d4ed": BertOptions(512, True),  # e5-small-v2
    "bf9b9bbceb297347": BertOptions(128, False),  # paraphrase-multilingual-MiniLM-L12-v2
}


def find_bert_options(directory: Path) -> BertOptions | None:
    """Return the options of the encoder in `directory`, if `BertEncoder` is known to match it."""
    paths = [path for path in storage.list_visible_files(directory) if path.suffix == ".json"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]
    return _OPTIONS_BY_DIGEST.get(digest) if (directory / "model.safetensors").is_file() else None


class _Layer(NamedTuple):
    query_key_value: nn.Module
    attention_output: nn.Module
    attention_norm: tuple[Tensor, Tensor]
    intermediate: nn.Module
    output: nn.Module
    output_norm: tuple[Tensor, Tensor]


class BertEncoder(BatchEncoder):
    """A BERT with absolute positions and GELU. Products are in `dtype`, and the rest in float32."""

    device = torch.device("cpu")

    def __init__(
        self, directory: Path, options: BertOptions, prefix: str, dtype: torch.dtype
    ) -> None:
        config = json.loads((directory / "config.json").read_bytes())
        self.prefix = prefix
        self.max_token_count = options.max_token_count
        self._is_normalized = options.is_normalized
        self._head_count = config["num_attention_heads"]
        self._epsilon = config["layer_norm_eps"]
        self._dtype = dtype
        self._weights_path = directory / "model.safetensors"
        self._tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer_lock = Lock()  # its truncation is a setting

        names = ("word", "position", "token_type")
        self._words, positions, types = self._read(
            *(f"embeddings.{n}_embeddings.weight" for n in names)
        )
        self._position_offsets = positions + types[0]
        self._embedding_norm = self._read_norm("embeddings")
        self._layers = [
            self._read_layer(f"encoder.layer.{i}") for i in range(config["num_hidden_layers"])
        ]

    def _read(self, *names: str) -> list[Tensor]:
        """Map some weights into memory. Those of a layer are unmapped once they are packed."""
        with safe_open(self._weights_path, "pt") as file:
            return [file.get_tensor(name).float() for name in names]

    def _read_norm(self, name: str) -> tuple[Tensor, Tensor]:
        weight, bias = self._read(f"{name}.LayerNorm.weight", f"{name}.LayerNorm.bias")
        return weight.clone(), bias.clone()

    def _read_linear(self, *names: str, with_gelu: bool = False) -> nn.Module:
        """Return one layer whose outputs are those of `names`, concatenated."""
        weight, bias = (
            torch.cat(self._read(*(f"{n}.{part}" for n in names))) for part in ("weight", "bias")
        )
        return pack_linear_layer(weight, bias, self._dtype, keeps_dtype=True, with_gelu=with_gelu)

    def _read_layer(self, name: str) -> _Layer:
        return _Layer(
            self._read_linear(
                *(f"{name}.attention.self.{part}" for part in ("query", "key", "value"))
            ),
            self._read_linear(f"{name}.attention.output.dense"),
            self._read_norm(f"{name}.attention.output"),
            self._read_linear(f"{name}.intermediate.dense", with_gelu=True),
            self._read_linear(f"{name}.output.dense"),
            self._read_norm(f"{name}.output"),
        )

    @override
    def tokenize_plain(self, texts: list[str], max_length: int) -> list[list[int]]:
        with self._tokenizer_lock:
            self._tokenizer.enable_truncation(max_length)
            encodings = self._tokenizer.encode_batch_fast([self.prefix + text for text in texts])
        return [encoding.ids for encoding in encodings]

    def _normalize(self, states: Tensor, parameters: tuple[Tensor, Tensor]) -> Tensor:
        return functional.layer_norm(states, states.shape[-1:], *parameters, self._epsilon)

    @override
    def embed_batch(self, token_ids: Tensor) -> Tensor:
        vectors = deque(self._generate_layer_states(token_ids), 1)[0].mean(dim=1)
        return functional.normalize(vectors) if self._is_normalized else vectors

    @override
    def compute_hidden_states(self, token_ids: Tensor, depths: Sequence[float]) -> Tensor:
        numbers = select_layers(depths, len(self._layers))
        layers = enumerate(islice(self._generate_layer_states(token_ids), numbers[-1]), 1)
        return torch.cat([states for number, states in layers if number in numbers], dim=2)

    def _generate_layer_states(self, token_ids: Tensor) -> Iterator[Tensor]:
        text_count, token_count = token_ids.shape
        states = self._words[token_ids] + self._position_offsets[:token_count]
        states = self._normalize(states, self._embedding_norm)
        for layer in self._layers:
            heads = layer.query_key_value.forward(states).view(
                text_count, token_count, 3, self._head_count, -1
            )
            query, key, value = heads.permute(2, 0, 3, 1, 4)
            attended, _ = compute_attention(
                None, query, key, value, scaling=query.shape[-1] ** -0.5
            )
            states = self._normalize(
                states + layer.attention_output.forward(attended.flatten(2)), layer.attention_norm
            )
            states = self._normalize(
                states + layer.output.forward(layer.intermediate.forward(states)), layer.output_norm
            )
            yield states
