"""RanPAC: Random Projections and Pre-trained Models for Continual Learning (McDonnell, Gong,
Parvaneh, Abbasnejad and van den Hengel, 2023), without first-session adaptation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from algos.config import Positive
from algos.data import send
from algos.frozen.base import FrozenConfig, OnFrozenFeatures, Width
from algos.frozen.ridge import RandomRidge
from algos.learner import Task, TaskInfo
from algos.randomness import Random

PENALTIES = [10.0**power for power in range(-8, 9)]


@dataclass(frozen=True, kw_only=True)
class RanPACConfig(FrozenConfig):
    QUICK_LIMITS: ClassVar[Mapping[str, int]] = {"width": 1000}
    CHECKED_WITH: ClassVar[Mapping[str, Any]] = {**FrozenConfig.CHECKED_WITH, "width": 32}

    width: Width = 10_000
    """Of the random projection; 0 for none."""
    penalty: Positive | None = None
    """λ. By default it is chosen anew for each task, on a fifth of that task's images."""


class RanPAC(OnFrozenFeatures):
    Config = RanPACConfig
    config: RanPACConfig

    def __init__(self, config: RanPACConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.ridge = RandomRidge(torch.randn(self.backbone.width, config.width))

    def grow(self, info: TaskInfo) -> None:
        self.ridge.add_classes(info.new_classes)

    def learn(self, features: Tensor, labels: Tensor, task: Task, random: Random) -> None:
        self.ridge.add(features, labels, torch.ones_like(labels))
        if (penalty := self.config.penalty) is None:
            order = send(torch.randperm(len(labels), generator=random("split")), labels.device)
            targets = F.one_hot(labels[order] - task.info.old_classes)
            penalty = best_penalty(self.ridge.hidden(features[order]).double(), targets.double())
        self.ridge.solve(penalty)

    def classify(self, features: Tensor) -> Tensor:
        return self.ridge(features)


def best_penalty(hidden: Tensor, targets: Tensor) -> float:
    """Fit the first four fifths, and score the rest. One decomposition serves every λ."""
    cut = len(hidden) * 4 // 5
    if not cut:
        return 1.0
    fitted, held = hidden[:cut], hidden[cut:]
    if cut < hidden.shape[1]:  # The dual form is then the smaller.
        gram, left, right = fitted @ fitted.T, held @ fitted.T, targets[:cut]
    else:
        gram, left, right = fitted.T @ fitted, held, fitted.T @ targets[:cut]
    values, vectors = torch.linalg.eigh(gram)
    values, left, right = values.clamp(min=0), left @ vectors, vectors.T @ right
    errors = [F.mse_loss(left / (values + one) @ right, targets[cut:]) for one in PENALTIES]
    return PENALTIES[int(torch.stack(errors).argmin())]
