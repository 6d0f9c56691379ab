"""LwF: Learning without Forgetting (Li and Hoiem, 2016), as PyCIL runs it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from torch import Tensor

from algos.acting import Later
from algos.bases import OneNetwork
from algos.config import CEdOption, Drops, EpochCount, OfflineRecipe, ScheduleConfig, Weight
from algos.data import Batch
from algos.learner import Do, Fit, Task, TaskInfo
from algos.parts import recipe
from algos.parts.centroids import OptionalCEd
from algos.parts.losses import distillation
from algos.parts.networks import Frozen, trainable


@dataclass(frozen=True, kw_only=True)
class LwFConfig(CEdOption, OfflineRecipe, ScheduleConfig):
    FIRST_DROPS: ClassVar[Drops] = Drops(at=(60, 120, 160), of=200)
    DROPS: ClassVar[Drops] = Drops(at=(60, 120, 180, 220), of=250)

    epochs: Later[EpochCount] = 250
    """Epochs of each later task."""
    distillation: Later[Weight] = 3.0
    """The weight of the distillation loss."""


class LwF(OneNetwork):
    Config = LwFConfig
    config: LwFConfig

    def grow(self, info: TaskInfo) -> None:
        if info.index:
            self.teacher = Frozen(self.network)
        super().grow(info)
        self.ced = OptionalCEd(self.config, info, self.network.backbone.width)

    def phases(self, task: Task) -> Sequence[Do | Fit]:
        config, rows = self.config, task.data
        if task.info.index == 0:
            return [recipe.first_task_with(config, task, self.parameters(), self.first_task_loss)]
        weights = self.ced.weights(rows)
        loss = partial(self.loss, task.info.old_classes, weights)
        train = recipe.later_task(config, rows, trainable(self), loss, epochs=config.epochs)
        return [*self.ced.start(self.network.backbone, rows), train]

    def loss(self, old: int, weights: Tensor | None, batch: Batch) -> dict[str, Tensor]:
        features = self.network.backbone(batch.images)
        logits = self.network.head(features)
        return {
            "ce": self.cross_entropy(logits, batch, weights, first=old),
            "kd": self.config.distillation * distillation(logits, self.teacher(batch.images)),
        } | self.ced.terms(features, batch)
