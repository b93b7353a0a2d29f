"""Encodes texts with a frozen encoder, through the cache of vectors."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import override

import numpy as np
import torch
from numpy import ndarray
from safetensors import SafetensorError
from torch import Tensor

from pipeline.common.hardware import get_device
from pipeline.data.corpus import Corpus
from pipeline.features.encoder.batching import BatchEncoder, EncodedBatch, select_layers
from pipeline.features.encoder.bert import BertEncoder, find_bert_options
from pipeline.features.encoder.cache import CacheEntry, EmbeddingCache, get_memory_cache, hash_text
from pipeline.features.encoder.config import PinnedEncoder
from pipeline.features.encoder.download import EncoderUnavailableError
from pipeline.features.encoder.fast_layers import (
    has_packed_operators,
    list_product_dtypes,
    optimize_layers,
)
from pipeline.features.encoder.pretrained import PretrainedEncoder
from pipeline.features.encoder.revisions import get_encoder_directory
from pipeline.features.encoder.tokenization import describe_truncation, infer_prefix_from_name

BATCHES_PER_COMMIT = 32
type BatchGenerator = Callable[[BatchEncoder, Sequence[str], bool], Iterator[EncodedBatch]]


class FrozenEncoder(PretrainedEncoder, BatchEncoder):
    """Any encoder of sentence-transformers, optimized for inference on `device`."""

    def __init__(self, encoder: PinnedEncoder, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(encoder)
        self.device = device
        self.use_autocast = dtype == torch.bfloat16 and device.type != "cpu"
        self.modules.eval().to(device)
        if device.type == "cpu" and has_packed_operators():
            optimize_layers(self.modules[0], dtype)

    @override
    def embed_batch(self, token_ids: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.use_autocast):
            return self.embed(self.modules, token_ids)

    @override
    def compute_hidden_states(self, token_ids: Tensor, depths: Sequence[float]) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.use_autocast):
            states = self.modules.transformers_model(
                token_ids, output_hidden_states=True
            ).hidden_states
        return torch.cat([states[n] for n in select_layers(depths, len(states) - 1)], dim=2).float()


@lru_cache(1)
def load_frozen_encoder(
    encoder: PinnedEncoder, device: torch.device, dtype: torch.dtype
) -> BatchEncoder:
    """Return the fastest implementation of `encoder` on `device`."""
    directory = get_encoder_directory(encoder)
    options = find_bert_options(directory)
    if options is None or device.type != "cpu" or not has_packed_operators():
        return FrozenEncoder(encoder, device, dtype)
    prefix = infer_prefix_from_name(encoder.name) if encoder.prefix is None else encoder.prefix
    try:
        return BertEncoder(directory, options, prefix, dtype)
    except SafetensorError as error:
        raise EncoderUnavailableError(
            f"encoder {encoder.name} cannot be loaded: {error}"
        ) from error


def encode_texts(encoder: PinnedEncoder, corpus: Corpus) -> tuple[ndarray, list[str]]:
    """Return sentence vectors (text, dimension), and notes."""
    entries = encode_through_cache(encoder, corpus, BatchEncoder.encode_batches)
    vectors = np.array([entry.vector for entry in entries], np.float32)
    return vectors, describe_truncation(sum(entry.is_truncated for entry in entries))


def encode_through_cache(
    encoder: PinnedEncoder,
    corpus: Corpus,
    generate: BatchGenerator,
    variant: str = "",
    dtype: str = "<f4",
) -> list[CacheEntry]:
    """Return an entry per text. Each distinct text is encoded at most once.

    Args:
        encoder: Is loaded only if the cache lacks a text.
        corpus: The texts, their device and their cache.
        generate: Encodes texts, with or without a progress bar.
        variant: Tells the cache of this `generate` from those of others.
        dtype: Of the vectors in the cache.
    """
    device = get_device(corpus.device)
    product_dtype = list_product_dtypes(device)[0]
    identity = f"{encoder.model_dump_json()} {device.type} {product_dtype}{variant}"
    cache = None
    if corpus.embedding_cache == "disk":
        cache = EmbeddingCache(identity, dtype)
    elif corpus.embedding_cache == "memory":
        cache = get_memory_cache(identity)
    keys = list(map(hash_text, corpus.texts))
    text_by_key = dict(zip(keys, corpus.texts, strict=True))
    entries = {entry.key: entry for entry in cache.find(list(text_by_key))} if cache else {}
    missing = {key: text for key, text in text_by_key.items() if key not in entries}
    if missing:
        frozen_encoder = load_frozen_encoder(encoder, device, product_dtype)
        batches = generate(frozen_encoder, list(missing.values()), cache is not None)
        entries |= _collect_and_cache(batches, list(missing), cache)
    return [entries[key] for key in keys]


def _collect_and_cache(
    batches: Iterator[EncodedBatch], keys: list[bytes], cache: EmbeddingCache | None
) -> dict[bytes, CacheEntry]:
    """Return the entries by key, and commit them to `cache` periodically and on an interruption."""
    entries: list[CacheEntry] = []
    committed_count = 0
    try:
        for batch_number, (indices, vectors, is_truncated) in enumerate(batches, 1):
            batch_keys = [keys[index] for index in indices]
            entries += map(CacheEntry, batch_keys, vectors, is_truncated, strict=True)
            if cache and batch_number % BATCHES_PER_COMMIT == 0:
                cache.add(entries[committed_count:])
                committed_count = len(entries)
    finally:
        if cache:
            cache.add(entries[committed_count:])
    return {entry.key: entry for entry in entries}
