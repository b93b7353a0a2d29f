"""Loads an encoder with its own tokeniser, prefix and pooling."""

import json
import math
from functools import lru_cache
from pathlib import Path
from typing import Any, override

import torch
from torch import Tensor, nn
lazy import transformers
lazy from sentence_transformers import SentenceTransformer
lazy from sentence_transformers.sentence_transformer.modules import Normalize, StaticEmbedding

from pipeline.features.encoder.config import PinnedEncoder
from pipeline.features.encoder.download import EncoderUnavailableError
from pipeline.features.encoder.revisions import get_encoder_directory
from pipeline.features.encoder.tokenization import EncoderTokenizer, infer_prefix_from_name

_PROBE_TEXT = "Two Words"


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


class PretrainedEncoder(EncoderTokenizer):
    """The `modules` of sentence-transformers, which give vectors of `size` dimensions."""

    def __init__(self, encoder: PinnedEncoder) -> None:
        directory = get_encoder_directory(encoder)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            self.modules: Any = _load_modules(directory).float()
            _check_weights(self.modules)
            if encoder.preprocessing == "plain":
                self.modules.truncate_dim = None
            self.size: int = self.modules.get_embedding_dimension()
            self.prefix = (
                self._find_default_prefix(encoder.name)
                if encoder.prefix is None
                else encoder.prefix
            )
            probe = self.modules.preprocess([_PROBE_TEXT], prompt=self.prefix)
        except Exception as error:  # someone else's files may fail in any way
            cause = f"{type(error).__name__}: {str(error)[:200]}"
            raise EncoderUnavailableError(
                f"encoder {encoder.name} cannot be loaded: {cause}"
            ) from error
        self.max_token_count = self.modules.max_seq_length or math.inf
        self.is_bag_of_tokens = "offsets" in probe
        # For example the prefix's length, which some encoders leave out of the pooling.
        self.options = {key: value for key, value in probe.items() if not torch.is_tensor(value)}
        self._is_plain = not self.is_bag_of_tokens and (
            encoder.preprocessing == "plain"
            or self.tokenize_plain([_PROBE_TEXT], 99) == probe["input_ids"].tolist()
        )

    def _find_default_prefix(self, name: str) -> str:
        """Return the encoder's saved prompt, or the one that only an E5 model's card states."""
        prompts = {key.lower(): value for key, value in self.modules.prompts.items()}
        default = prompts.get(str(self.modules.default_prompt_name).lower())
        return str(prompts.get("classification") or default or infer_prefix_from_name(name))

    @override
    def _tokenize_stripped(self, texts: list[str]) -> tuple[list[list[int]], list[bool]]:
        if self._is_plain:
            return super()._tokenize_stripped(texts)
        # The modules add more than a prefix, such as a chat template.
        inputs = (self.modules.preprocess([text], prompt=self.prefix) for text in texts)
        token_ids = [batch["input_ids"].flatten().tolist() for batch in inputs]
        return token_ids, [len(ids) >= self.max_token_count for ids in token_ids]

    @override
    def tokenize_plain(self, texts: list[str], max_length: int) -> list[list[int]]:
        token_ids: list[list[int]] = self.modules.tokenizer(
            [self.prefix + text for text in texts],
            truncation=True,
            max_length=max_length,
            return_attention_mask=False,
            return_token_type_ids=False,
        )["input_ids"]
        return token_ids

    def embed(self, modules: nn.Module, token_ids: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return vectors (text, size) from `token_ids` (text, position).

        Args:
            modules: `self.modules`, or some of them.
            token_ids: As `tokenize` gave them.
            mask: True at the real tokens; None if there is no padding.
        """
        if self.is_bag_of_tokens:
            mask = torch.ones_like(token_ids, dtype=torch.bool) if mask is None else mask
            lengths = mask.sum(dim=1)
            inputs = {"input_ids": token_ids[mask], "offsets": lengths.cumsum(0) - lengths}
        elif mask is None:
            inputs = {"input_ids": token_ids}
        else:
            inputs = {"input_ids": token_ids * mask, "attention_mask": mask.long()}
        vectors: Tensor = modules(inputs | self.options)["sentence_embedding"]
        return vectors[:, : self.size].float()


@lru_cache(1)
def load_shared_encoder(encoder: PinnedEncoder) -> PretrainedEncoder:
    """Return a cached instance, which the caller must not train."""
    return PretrainedEncoder(encoder)


def _load_modules(directory: Path) -> Any:
    if not (directory / "modules.json").exists():
        config = json.loads((directory / "config.json").read_bytes())
        if config.get("model_type") == "model2vec":
            modules = [StaticEmbedding.load(str(directory))]
            if config.get("normalize"):
                modules.append(Normalize())
            return SentenceTransformer(modules=modules, device="cpu")
    return SentenceTransformer(
        str(directory), device="cpu", local_files_only=True, trust_remote_code=False
    )


def _check_weights(modules: Any) -> None:
    """Raise a ValueError if transformers had to initialize a weight at random."""
    if (model := modules.transformers_model) is None:
        return
    # sentence-transformers discards this information. The weights are memory-mapped, not read.
    _, loading_info = type(model).from_pretrained(
        model.name_or_path, config=model.config, output_loading_info=True, local_files_only=True
    )
    if missing := sorted(key for key in loading_info["missing_keys"] if "pooler." not in key):
        raise ValueError(
            f"its files lack {len(missing)} weights, such as {missing[0]}; "
            "it may need custom code, which lossbench never runs"
        )
