"""Makes a frozen encoder's layers faster on the CPU, for batches without padding.

Matrix products run on weights that are packed once: in oneDNN, or in our int16 kernel.
The residual stream stays in float32.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
lazy import transformers

from pipeline.features.encoder.pretrained import has_bfloat16
lazy from pipeline.kernels import compilation, int16_linear

CPU_BATCH_TOKENS = 1024
MIN_TOKENS_FOR_PLAIN_ATTENTION = 64  # from here on, plain products in bfloat16 are faster
MAX_ATTENTION_SCORE_COUNT = 1 << 19  # at a time, to stay in the CPU's cache
_BERT_FAMILY = ("bert", "roberta", "xlm-roberta")  # whose layers have the structure assumed here


def list_product_dtypes(device: torch.device) -> list[torch.dtype]:
    """Return the types that a frozen encoder can multiply in on `device`, the fastest first."""
    dtypes = [torch.bfloat16] if has_bfloat16(device) else []
    if device.type == "cpu" and compilation.HAS_AVX2 and not compilation.HAS_AVX512:
        dtypes.append(torch.int16)
    return [*dtypes, torch.float32]


def pack_linear_layer(
    weight: Tensor, bias: Tensor | None, dtype: torch.dtype, keeps_dtype: bool, with_gelu: bool
) -> nn.Module:
    """Return a frozen `nn.Linear` that multiplies in `dtype`, optionally followed by GELU.

    Its outputs are float32, unless `keeps_dtype` allows bfloat16.
    """
    if dtype == torch.int16:
        return Int16Linear(weight, bias, with_gelu)
    return PackedLinear(weight, bias, dtype, dtype if keeps_dtype else torch.float32, with_gelu)


class Int16Linear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, with_gelu: bool) -> None:
        super().__init__()
        self.with_gelu = with_gelu
        self.weight = weight[:0].detach().clone()  # some models read its dtype
        self.packed = int16_linear.pack_weights(weight.detach().float().contiguous().numpy())
        self.bias = torch.zeros(len(weight)) if bias is None else bias.detach().float().clone()

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.detach().float().reshape(-1, inputs.shape[-1]).contiguous()
        outputs = rows.new_empty(len(rows), len(self.bias))
        int16_linear.apply_linear_layer(
            rows.numpy(), *self.packed, self.bias.numpy(), outputs.numpy()
        )
        outputs = functional.gelu(outputs) if self.with_gelu else outputs
        return outputs.view(*inputs.shape[:-1], -1)


class PackedLinear(nn.Module):
    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        output_dtype: torch.dtype,
        with_gelu: bool,
    ) -> None:
        super().__init__()
        self.dtype = dtype
        self.output_dtype = output_dtype
        self.activation: tuple[str, list[float], str] = (
            ("gelu", [], "none") if with_gelu else ("none", [], "")
        )
        self.weight = weight[:0].detach().clone()  # some models read its dtype
        self.packed_weight = torch.ops.mkldnn._reorder_linear_weight(
            weight.detach().to(dtype), CPU_BATCH_TOKENS
        )
        self.bias = None if bias is None else bias.detach().to(dtype)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(
            inputs.to(self.dtype), self.packed_weight, self.bias, *self.activation
        )
        return outputs.to(self.output_dtype)


def compute_attention(
    _module: nn.Module | None,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *_mask: Tensor | None,
    scaling: float,
    **_options: object,
) -> tuple[Tensor, None]:
    """Implement transformers' attention interface on tensors (text, head, token, size)."""
    token_count = query.shape[2]
    if token_count < MIN_TOKENS_FOR_PLAIN_ATTENTION or query.dtype == torch.float32:
        inputs = query.float(), key.float(), value.float()
        return functional.scaled_dot_product_attention(*inputs, scale=scaling).transpose(1, 2), None
    heads_per_chunk = max(1, MAX_ATTENTION_SCORE_COUNT // token_count**2)
    chunks = (x.flatten(0, 1).contiguous().split(heads_per_chunk) for x in (query, key, value))
    outputs = [
        torch.baddbmm(q[:, :1, :1], q, k.mT, beta=0, alpha=scaling).softmax(dim=-1) @ v
        for q, k, v in zip(*chunks, strict=True)
    ]
    return torch.cat(outputs).view(query.shape).transpose(1, 2), None


def has_packed_operators() -> bool:
    """Return whether torch has the private oneDNN operators that `optimize_layers` calls."""
    try:
        PackedLinear(torch.ones(1, 1), torch.ones(1), torch.float32, torch.float32, with_gelu=True)(
            torch.ones(1, 1)
        )
    except AttributeError, RuntimeError, TypeError:
        return False
    return True


def optimize_layers(transformer: nn.Module, dtype: torch.dtype) -> None:
    """Replace the linear layers of an encoder's first module, in place, by ones in `dtype`."""
    config = getattr(getattr(transformer, "auto_model", None), "config", None)
    is_bert = config is not None and config.model_type in _BERT_FAMILY and not config.is_decoder
    for module in list(transformer.modules()):
        # Such a module is one linear layer followed by this activation.
        activation = getattr(module, "intermediate_act_fn", None)
        has_gelu = is_bert and type(activation).__name__ == "GELUActivation"
        for name, layer in module.named_children():
            if type(layer) is nn.Linear:
                setattr(
                    module,
                    name,
                    pack_linear_layer(layer.weight, layer.bias, dtype, is_bert, has_gelu),
                )
        if has_gelu:
            module.intermediate_act_fn = nn.Identity()
    if config and is_bert and dtype == torch.bfloat16:
        transformers.AttentionInterface.register("lossbench", compute_attention)
        config._attn_implementation = "lossbench"
