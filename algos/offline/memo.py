"""MEMO: A Model or 603 Exemplars (Zhou, Wang, Ye and Zhan, 2023). DER, with only the last stage
copied for each task. The stages before it are shared, and keep training."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from algos.acting import Later
from algos.bases import Herding
from algos.config import OfflineConfig, OfflineRecipe, Weight
from algos.data import Batch, Joined
from algos.learner import Do, Fit, Task, TaskInfo
from algos.parts import recipe
from algos.parts.backbones import BUILT_IN, ResNet, make_backbone, pooled
from algos.parts.heads import GrowingLinear
from algos.parts.losses import auxiliary_loss
from algos.parts.networks import Frozen, trainable
from algos.parts.precision import mixed
from algos.randomness import Random


@dataclass(frozen=True, kw_only=True)
class MEMOConfig(OfflineRecipe, OfflineConfig):
    auxiliary: Later[Weight] = 1.0
    """The weight of the auxiliary head's loss."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.backbone not in BUILT_IN:
            raise ValueError("it splits its backbone into stages, so that must be a built-in one")


class MEMO(Herding):
    Config = MEMOConfig
    config: MEMOConfig

    def __init__(self, config: MEMOConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        backbone = make_backbone(config.backbone, image_size, config.input_size)
        assert isinstance(backbone, ResNet)
        self.backbone = backbone
        self.earlier = nn.ModuleList()
        self.head = GrowingLinear()

    def grow(self, info: TaskInfo) -> None:
        if info.index:
            self.earlier.append(Frozen(self.backbone.stages[-1]))
        self.head.grow(info.classes, (info.index + 1) * self.backbone.width)
        self.auxiliary = GrowingLinear()
        self.auxiliary.grow(info.new_classes + 1, self.backbone.width)
        self.grow_readout(info, self.head.weight.shape[1])

    def phases(self, task: Task) -> Sequence[Do | Fit]:
        config, herd = self.config, Do("herd", self.herd)
        if task.info.index == 0:
            return [
                recipe.first_task_with(config, task, self.parameters(), self.first_task_loss),
                herd,
            ]
        rows, loss = Joined(task.data, self.memory), partial(self.loss, task.info.old_classes)
        train = recipe.later_task(config, rows, trainable(self), loss, epochs=config.epochs)
        return [train, Do("align", self.align), herd]

    def loss(self, old: int, batch: Batch) -> dict[str, Tensor]:
        features = self.features(batch.images)
        newest = self.auxiliary(features[:, -self.backbone.width :])
        auxiliary = auxiliary_loss(newest, batch, old)
        return {
            "ce": self.cross_entropy(self.head(features), batch),
            "auxiliary": self.config.auxiliary * auxiliary,
        }

    def align(self, task: Task, random: Random) -> None:
        self.head.align(task.info.old_classes)

    def features(self, images: Tensor) -> Tensor:
        images = self.backbone.resized(images)
        with mixed(images.device):
            shared, stages = self.backbone.before_last_stage(images), self.backbone.stages
            return torch.cat([pooled(stage(shared)) for stage in (*self.earlier, stages[-1])], 1)

    def classify(self, features: Tensor) -> Tensor:
        return self.head(features)
