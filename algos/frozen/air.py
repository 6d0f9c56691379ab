"""AIR: Analytic Imbalance Rectifier for Continual Learning (Fang et al., 2024)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from algos.config import Positive
from algos.frozen.base import FrozenConfig, OnFrozenFeatures, Width
from algos.frozen.ridge import RandomRidge
from algos.learner import Task, TaskInfo
from algos.parts.losses import count_labels
from algos.randomness import Random


@dataclass(frozen=True, kw_only=True)
class AIRConfig(FrozenConfig):
    QUICK_LIMITS: ClassVar[Mapping[str, int]] = {"width": 1000}
    CHECKED_WITH: ClassVar[Mapping[str, Any]] = {**FrozenConfig.CHECKED_WITH, "width": 32}

    width: Width = 8192
    """Of the random projection; 0 for none."""
    gamma: Positive = 0.1
    """γ, the ridge penalty. Its meaning depends on the features' scale, so search it."""


class AIR(OnFrozenFeatures):
    Config = AIRConfig
    config: AIRConfig
    counts: Tensor

    def __init__(self, config: AIRConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        bound = self.backbone.width**-0.5
        projection = torch.empty(self.backbone.width, config.width, dtype=torch.float64)
        self.ridge = RandomRidge(projection.uniform_(-bound, bound))
        self.register_buffer("counts", torch.zeros(0, dtype=torch.float64))

    def grow(self, info: TaskInfo) -> None:
        self.ridge.add_classes(info.new_classes)
        self.counts = F.pad(self.counts, (0, info.new_classes))

    def learn(self, features: Tensor, labels: Tensor, task: Task, random: Random) -> None:
        """π_c is 1/n_c over the mean of those. A class lies in one task, so one sum serves all,
        and that common factor moves to γ."""
        self.counts += count_labels(labels, task.info.classes)
        self.ridge.add(features, labels, 1 / self.counts[labels])
        mean = (1 / self.counts).where(self.counts > 0, 0).mean()
        self.ridge.solve(self.config.gamma * float(mean))

    def classify(self, features: Tensor) -> Tensor:
        return self.ridge(features)
