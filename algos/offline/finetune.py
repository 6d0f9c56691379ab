"""Fine-tuning on each new task, with no defence against forgetting: the lower bound."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from torch import Tensor

from algos.acting import Later
from algos.bases import OneNetwork
from algos.config import Drops, EpochCount, OfflineRecipe, ScheduleConfig
from algos.data import Batch
from algos.learner import Fit, Task
from algos.parts import recipe


@dataclass(frozen=True, kw_only=True)
class FinetuneConfig(OfflineRecipe, ScheduleConfig):
    DROPS: ClassVar[Drops] = Drops(at=(40, 70), of=80)

    epochs: Later[EpochCount] = 80
    """Epochs of each later task."""


class Finetune(OneNetwork):
    Config = FinetuneConfig
    config: FinetuneConfig

    def phases(self, task: Task) -> Sequence[Fit]:
        config, old = self.config, task.info.old_classes
        if task.info.index == 0:
            return [recipe.first_task_with(config, task, self.parameters(), self.first_task_loss)]
        loss = partial(self.loss, old)
        return [recipe.later_task(config, task.data, self.parameters(), loss, epochs=config.epochs)]

    def loss(self, old: int, batch: Batch) -> dict[str, Tensor]:
        return {"ce": self.cross_entropy(self.logits(batch.images), batch, first=old)}
