"""The trainer's interface to an optimiser, and PyTorch's optimisers behind it."""

from typing import Any, override

import torch
from torch import nn

from pipeline.training.config import TrainingConfig


class Optimiser:
    """Updates parameters, and may defer the updates of those that no batch reads."""

    def flush_updates(self, batch: Any = None) -> None:
        """Apply deferred updates to the parameters that `batch` reads, or to all without it."""

    def step(self) -> None:
        """Apply the gradients and clear them."""
        raise NotImplementedError


class TorchOptimiser(Optimiser):
    """Adam or SGD. L2 enters as its gradient, which is cheaper than a term in the loss."""

    def __init__(
        self, l2_by_parameter: dict[nn.Parameter, float], settings: TrainingConfig
    ) -> None:
        self.decayed_parameters = [parameter for parameter, l2 in l2_by_parameter.items() if l2]
        groups = [
            {"params": [p for p in l2_by_parameter if l2_by_parameter[p] == l2], "weight_decay": l2}
            for l2 in sorted(set(l2_by_parameter.values()))
        ]
        self.optimiser: torch.optim.Optimizer
        if settings.optimiser == "sgd":
            self.optimiser = torch.optim.SGD(groups, lr=settings.lr)
        else:
            can_fuse = next(iter(l2_by_parameter)).device.type in ("cpu", "cuda")
            self.optimiser = torch.optim.Adam(groups, lr=settings.lr, fused=can_fuse)

    @override
    def step(self) -> None:
        for parameter in self.decayed_parameters:
            assert parameter.grad is not None
            parameter.grad = parameter.grad.to_dense()  # L2 reaches every row
        self.optimiser.step()
        self.optimiser.zero_grad()
