"""EWC: Overcoming Catastrophic Forgetting in Neural Networks (Kirkpatrick et al., 2017), as PyCIL
runs it: one running estimate of the Fisher information, from capped batch gradients."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from algos.acting import Later
from algos.bases import OneNetwork
from algos.config import Drops, EpochCount, OfflineRecipe, Positive, ScheduleConfig, Weight
from algos.data import Batch
from algos.learner import Do, Fit, Task, TaskInfo
from algos.parts import recipe
from algos.parts.losses import cross_entropy, mean_over_labels
from algos.parts.tensors import gradients
from algos.randomness import Random


@dataclass(frozen=True, kw_only=True)
class EWCConfig(OfflineRecipe, ScheduleConfig):
    DROPS: ClassVar[Drops] = Drops(at=(70, 120, 150), of=180)

    epochs: Later[EpochCount] = 180
    """Epochs of each later task."""
    penalty: Later[Weight] = 1000.0
    """λ, the weight of the penalty."""
    fisher_cap: Positive = 1e-4
    """The most that a task's estimate gives any one parameter."""


class EWC(OneNetwork):
    Config = EWCConfig
    config: EWCConfig
    fisher: Tensor
    anchor: Tensor

    def __init__(self, config: EWCConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.register_buffer("fisher", torch.zeros(0))
        self.register_buffer("anchor", torch.zeros(0))

    def grow(self, info: TaskInfo) -> None:
        super().grow(info)
        self.old_size = len(self.fisher)
        added = sum(weight.numel() for weight in self.parameters()) - self.old_size
        self.fisher, self.anchor = F.pad(self.fisher, (0, added)), F.pad(self.anchor, (0, added))

    def phases(self, task: Task) -> Sequence[Do | Fit]:
        config, consolidate = self.config, Do("consolidate", self.consolidate)
        if task.info.index == 0:
            return [
                recipe.first_task_with(config, task, self.parameters(), self.first_task_loss),
                consolidate,
            ]
        loss = partial(self.loss, task.info.old_classes)
        train = recipe.later_task(config, task.data, self.parameters(), loss, epochs=config.epochs)
        return [train, consolidate]

    def loss(self, old: int, batch: Batch) -> dict[str, Tensor]:
        moved = as_vector([*self.parameters()]) - self.anchor
        return {
            "ce": self.cross_entropy(self.logits(batch.images), batch, first=old),
            "penalty": self.config.penalty / 2 * (self.fisher * moved**2).sum(),
        }

    def fisher_loss(self, batch: Batch) -> Tensor:
        return mean_over_labels(partial(cross_entropy, self.logits(batch.images)), batch)

    def consolidate(self, task: Task, random: Random) -> None:
        weights, epoch = [*self.parameters()], recipe.epochs_over(self.config, task.data, 1)
        fisher = torch.zeros_like(self.fisher)
        self.train()
        for step in range(epoch.steps):
            batch = epoch.feed(step, random)
            with torch.enable_grad():
                loss = self.fisher_loss(batch)
            fisher += as_vector(gradients(loss, weights)) ** 2 / epoch.steps
        self.eval()
        fisher.clamp_(max=self.config.fisher_cap)
        old = slice(self.old_size)
        fisher[old].lerp_(self.fisher[old], task.info.old_classes / task.info.classes)
        self.fisher.copy_(fisher)
        self.anchor.copy_(as_vector(weights))


def as_vector(tensors: Sequence[Tensor]) -> Tensor:
    """The head comes last, class by class, so that new classes only lengthen the vector."""
    *backbone, rows, biases = tensors
    return torch.cat([one.flatten() for one in (*backbone, torch.cat([rows, biases[:, None]], 1))])
