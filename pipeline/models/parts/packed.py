"""The base of word models whose kernels read packed batches on the CPU."""

from typing import override

from torch import nn

from pipeline.models.parts.words import WordModel
from pipeline.training.config import TrainingConfig
from pipeline.training.optimisers import Optimiser
from pipeline.training.replay_adam import ReplayAdam


class PackedModel(WordModel):
    """On the CPU, the table's gradient covers only the batch's words."""

    @override
    def optimiser(
        self, l2_by_parameter: dict[nn.Parameter, float], settings: TrainingConfig, step_count: int
    ) -> Optimiser:
        if settings.optimiser == "adam" and self.table.is_cpu:
            return ReplayAdam(l2_by_parameter, self.table, settings.lr, step_count)
        return super().optimiser(l2_by_parameter, settings, step_count)
