"""SimpleCIL: Revisiting Class-Incremental Learning with Pre-Trained Models (Zhou, Cai, Ye, Zhan
and Liu, 2023)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from algos.frozen.base import FrozenConfig, OnFrozenFeatures
from algos.learner import Task, TaskInfo
from algos.parts.features import class_means
from algos.randomness import Random


class SimpleCIL(OnFrozenFeatures):
    Config = FrozenConfig
    means: Tensor

    def __init__(self, config: FrozenConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.register_buffer("means", torch.zeros(0, self.backbone.width))

    def grow(self, info: TaskInfo) -> None:
        self.means = F.pad(self.means, (0, 0, 0, info.new_classes))

    def learn(self, features: Tensor, labels: Tensor, task: Task, random: Random) -> None:
        """The means are of the features as they are, not normalised."""
        old = task.info.old_classes
        self.means[old:] = class_means(features, labels - old, task.info.new_classes)[0]

    def classify(self, features: Tensor) -> Tensor:
        return F.normalize(features) @ F.normalize(self.means).T
