"""Training on all the data so far, which no continual method may do: the upper bound."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from algos.bases import OneNetwork
from algos.config import OfflineRecipe, ScheduleConfig
from algos.data import Batch
from algos.learner import Do, Fit, Task
from algos.parts import recipe
from algos.parts.memory import Memory
from algos.randomness import Random


@dataclass(frozen=True, kw_only=True)
class JointConfig(OfflineRecipe, ScheduleConfig):
    def quota(self, classes: int) -> int:
        return sys.maxsize


class Joint(OneNetwork):
    """Each task goes on from the last one's weights."""

    Config = JointConfig
    config: JointConfig

    def __init__(self, config: JointConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.memory = Memory(image_size)

    def phases(self, task: Task) -> Sequence[Do | Fit]:
        config, weights = self.config, self.parameters()
        if task.info.index == 0:
            train = recipe.first_task_with(config, task, weights, self.first_task_loss)
        else:
            train = recipe.later_task(config, self.memory, weights, self.loss, epochs=config.epochs)
        return [Do("keep", self.keep), train, *self.read_out()]

    def keep(self, task: Task, random: Random) -> None:
        self.memory.append(task.data, torch.arange(len(task.data)))

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return {"ce": self.cross_entropy(self.logits(batch.images), batch)}
