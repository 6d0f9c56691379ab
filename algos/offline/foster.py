"""FOSTER: Feature Boosting and Compression for Class-Incremental Learning
(Wang, Zhou, Ye and Zhan, 2022), as PyCIL runs it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from algos.acting import Later
from algos.bases import Herding
from algos.config import (
    BelowOne,
    CEdOption,
    EpochCount,
    OfflineConfig,
    OfflineRecipe,
    ScheduleName,
    Weight,
)
from algos.data import Batch, Joined, Rows, send
from algos.learner import Do, Fit, Task, TaskInfo
from algos.parts import recipe
from algos.parts.backbones import frozen
from algos.parts.centroids import OptionalCEd
from algos.parts.folding import unchanging
from algos.parts.heads import GrowingLinear
from algos.parts.losses import distillation, effective_number_weights, to_mean_one
from algos.parts.networks import Classifier, Frozen, trainable


@dataclass(frozen=True, kw_only=True)
class FOSTERConfig(CEdOption, OfflineRecipe, OfflineConfig):
    schedule: ScheduleName = "cosine"
    """How the rate falls within each phase."""
    weight_decay: Later[Weight] = 5e-4
    """Weight decay of boosting. Compression has none."""
    beta: Later[BelowOne] = 0.96
    """β of the class weights that divide the logits in boosting. CEd adds no others."""
    compression_beta: Later[BelowOne] = 0.97
    """β of the class weights in compression."""
    compression_epochs: Later[EpochCount | None] = None
    """By default 130 for every 170 of `epochs`."""

    def epochs_of(self, task: int) -> int:
        return self.epochs + self.epochs_of_compression() if task else self.first_epochs

    def epochs_of_compression(self) -> int:
        return self.compression_epochs or max(1, round(self.epochs * 130 / 170))


class FOSTER(Herding):
    """The boosted model, with two backbones, is scored. The student starts the next task."""

    Config = FOSTERConfig
    config: FOSTERConfig

    def __init__(self, config: FOSTERConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.student = Classifier(config.backbone, image_size, config.input_size)

    def grow(self, info: TaskInfo) -> None:
        width, self.boosted = self.student.backbone.width, info.index > 0
        if self.boosted:
            self.old_backbone, self.old_head = (
                Frozen(self.student.backbone),
                Frozen(self.student.head),
            )
            self.new_backbone = copy.deepcopy(self.student.backbone)
            self.head = copy.deepcopy(self.student.head)
            self.head.grow(info.classes, 2 * width)
            self.new_feature_head = GrowingLinear()
            self.new_feature_head.grow(info.classes, width)
            self.ced = OptionalCEd(self.config, info, 2 * width)
        self.student.grow(info.classes)
        self.grow_readout(info, (1 + self.boosted) * width)

    def phases(self, task: Task) -> Sequence[Do | Fit]:
        config, rows, herd = self.config, Joined(task.data, self.memory), Do("herd", self.herd)
        student = trainable(self.student)
        if not self.boosted:
            return [recipe.first_task_with(config, task, student, self.first_task_loss), herd]
        weights = partial(self.class_weights, rows, task.info)
        boosting = partial(self.boosting, weights(config.beta))
        compression = partial(self.compression, weights(config.compression_beta))
        added = trainable(self.new_backbone, self.head, self.new_feature_head, self.ced)
        feed = recipe.epochs_over(config, rows, config.epochs_of_compression())
        return [
            *self.ced.start(self.features, rows),
            recipe.later_task(config, rows, added, boosting, epochs=config.epochs, name="boost"),
            recipe.fit("compress", config, feed, student, compression, 0, config.DROPS),
            herd,
        ]

    def boosting(self, weights: Tensor, batch: Batch) -> dict[str, Tensor]:
        old, new = self.old_backbone(batch.images), self.new_backbone(batch.images)
        features = torch.cat([old, new], 1)
        logits = self.head(features)
        return {
            "aligned": self.cross_entropy(logits / weights, batch),
            "new feature": self.cross_entropy(self.new_feature_head(new), batch),
            "kd": distillation(logits, self.old_head(old)),
        } | self.ced.terms(features, batch)

    def compression(self, weights: Tensor, batch: Batch) -> dict[str, Tensor]:
        with frozen(self.new_backbone), unchanging():
            boosted = self.logits(batch.images)
        return {"kd": distillation(self.student(batch.images), boosted, weights)}

    def class_weights(self, rows: Rows, info: TaskInfo, beta: float) -> Tensor:
        """From the real counts, but no class counts as less than a full quota of exemplars.

        A weight ends up scaling its class's logit, so a larger one lets the tail take over.
        """
        fewest = max(1, self.config.quota(info.old_classes))
        counts = rows.labels.bincount(minlength=info.classes).clamp(min=fewest)
        return send(to_mean_one(effective_number_weights(counts, beta)), self.head.bias.device)

    def features(self, images: Tensor) -> Tensor:
        if not self.boosted:
            return self.student.backbone(images)
        return torch.cat([self.old_backbone(images), self.new_backbone(images)], 1)

    def classify(self, features: Tensor) -> Tensor:
        return (self.head if self.boosted else self.student.head)(features)
