"""Lets a loss with parameters be an attribute of a model under `DistributedDataParallel`.

`Trainer` calls the loss after the model's `forward`. DDP has by then marked the loss's parameters
as unused, and fails when they receive a gradient. So the model's logits are made to depend on them.
"""

from collections.abc import MutableMapping
from functools import cache, partial

import torch
from torch import nn


@cache
def enable_distributed_training(loss_class: type[nn.Module]) -> None:
    """From now on, add a forward hook to each module to which a `loss_class` is assigned."""

    def add_forward_hook(parent: nn.Module, name: str, child: nn.Module | None) -> None:
        if isinstance(child, loss_class):
            parent.register_forward_hook(partial(_connect_loss_parameters, name))

    nn.modules.module.register_module_module_registration_hook(add_forward_hook)


def _connect_loss_parameters(name: str, model: nn.Module, _inputs: object, output: object) -> None:
    """Add to the logits a zero that depends on the parameters of the loss `model.<name>`."""
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    has_logits = isinstance(output, MutableMapping) and "logits" in output
    loss = getattr(model, name, None)
    if is_distributed and has_logits and isinstance(loss, nn.Module):
        assert isinstance(output, MutableMapping)
        zero = sum(0 * parameter.sum() for parameter in loss.parameters())
        output["logits"] = output["logits"] + zero
