"""Long-Tailed Class Incremental Learning (Liu, Hu, Cao, Bagdanov, Li and Cheng, 2022): the
two-stage method, on LUCIR."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from algos.acting import Later
from algos.bases import Herding
from algos.config import (
    Drops,
    EpochCount,
    ImageCount,
    OfflineConfig,
    OfflineRecipe,
    ViewName,
    Weight,
)
from algos.data import Batch, Joined, Rows
from algos.learner import Do, Fit, Task, TaskInfo, Update
from algos.parts import recipe
from algos.parts.backbones import ConvNorm, frozen, make_backbone
from algos.parts.feeds import Augmentation, Epochs
from algos.parts.folding import unchanging
from algos.parts.losses import cross_entropy
from algos.parts.memory import by_class
from algos.parts.networks import Frozen

MARGIN, RIVALS, IMAGES_A_TURN = 0.5, 2, 4


@dataclass(frozen=True, kw_only=True)
class LTCILConfig(OfflineRecipe, OfflineConfig):
    DROPS: ClassVar[Drops] = Drops(at=(80, 120), of=160)

    first_epochs: EpochCount = 160
    """Epochs of the first task's stage 1."""
    epochs: EpochCount = 160
    """Epochs of each later task's stage 1."""
    weight_decay: Weight = 5e-4
    """Weight decay of later tasks."""
    view: ViewName = "crop"
    """The augmentation."""
    classifier_epochs: EpochCount | None = None
    """Epochs of stage 2. By default 30 for every 160 of `epochs`."""
    less_forgetting: Later[Weight] = 5.0
    """The weight of the feature distillation, before it is scaled by √(old / new classes)."""
    too_few: Later[ImageCount] = 10
    """A later task with at most this many images a class, on average, skips stage 1."""

    def epochs_of(self, task: int) -> int:
        return super().epochs_of(task) + self.epochs_of_classifier()

    def epochs_of_classifier(self) -> int:
        return self.classifier_epochs or max(1, round(self.epochs * 30 / 160))


class ClassCycles(Epochs):
    """Takes a few images from each class in turn, so that all classes come equally often."""

    def order(self, rows: Rows, generator: Generator) -> Tensor:
        classes = [
            itertools.cycle(members[torch.randperm(len(members), generator=generator)].tolist())
            for members in by_class(rows.labels)
        ]
        order: list[int] = []
        while len(order) < len(rows):
            for turn in torch.randperm(len(classes), generator=generator).tolist():
                order += itertools.islice(classes[turn], IMAGES_A_TURN)
        return torch.tensor(order[: len(rows)])


class LTCIL(Herding):
    Config = LTCILConfig
    config: LTCILConfig

    def __init__(self, config: LTCILConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.backbone = make_backbone(config.backbone, image_size, config.input_size)
        # Cosines need features of both signs, so a built-in backbone loses its last ReLU.
        layers = [
            one for one in self.backbone.modules() if isinstance(one, ConvNorm) and one.rectify
        ]
        for layer in layers[-1:]:
            layer.rectify = False
        self.rows = nn.ParameterList()
        self.sigma = nn.Parameter(torch.ones(()))
        self.scales = nn.Parameter(torch.ones(0))

    def grow(self, info: TaskInfo) -> None:
        if info.index:
            self.teacher = Frozen(self.backbone)
        self.rows.append(nn.Linear(self.backbone.width, info.new_classes).weight)
        self.scales = nn.Parameter(F.pad(self.scales.detach(), (0, info.new_classes), value=1))
        self.grow_readout(info, self.backbone.width)

    def phases(self, task: Task) -> Sequence[Do | Fit]:
        rows, info = Joined(task.data, self.memory), task.info
        skipped = info.index and len(task.data) <= self.config.too_few * info.new_classes
        stage1 = [] if skipped else [self.representation(rows, info)]
        return [*stage1, self.classifier(rows), Do("herd", self.herd)]

    def representation(self, rows: Rows, info: TaskInfo) -> Fit:
        config = self.config
        feed = recipe.epochs_over(
            config, rows, config.epochs if info.index else config.first_epochs
        )
        weights = [*self.backbone.parameters(), self.rows[-1], self.sigma]
        loss, decay = partial(self.representation_loss, info), self.weight_decay()
        return recipe.fit("representation", config, feed, weights, loss, decay, config.DROPS)

    def representation_loss(self, info: TaskInfo, batch: Batch) -> dict[str, Tensor]:
        features = self.backbone(batch.images)
        cosines = self.cosines(features)
        terms = {"ce": self.cross_entropy(self.sigma * cosines, batch)}
        if info.index:
            weight = self.config.less_forgetting * math.sqrt(info.old_classes / info.new_classes)
            drift = 1 - F.cosine_similarity(features, self.teacher(batch.images))
            terms["less forgetting"] = weight * drift.mean()
            terms["ranking"] = margin_ranking(cosines, batch.labels, info.old_classes)
        return terms

    def classifier(self, rows: Rows) -> Fit:
        config = self.config
        epochs, augmentation = config.epochs_of_classifier(), Augmentation(config.view)
        feed = ClassCycles(rows, config.batch_size, epochs, augmentation)
        cosine = feed.cosine(config.lr)
        optimizer = recipe.optimizer(config, self.weight_decay(), config.momentum)
        update = Update(
            parameters=[self.rows[-1], self.sigma, self.scales],
            optimizer=lambda weights: optimizer([{"params": weights[:2]}, {"params": weights[2:]}]),
            rate=lambda step: (cosine(step), cosine(step) / (10 if feed.epoch(step) else 1)),
            loss=self.classifier_loss,
        )
        return Fit(
            name="classifier",
            steps=feed.steps,
            feed=feed.pick,
            prepare=augmentation.apply,
            capture_prepare=augmentation.capturable,
            updates=[update],
        )

    def classifier_loss(self, batch: Batch) -> dict[str, Tensor]:
        """The batches are balanced, so there is no prior to adjust for."""
        with frozen(self.backbone), unchanging():
            features = self.backbone(batch.images)
        losses = cross_entropy(self.classify(features), batch.labels, self.config.label_smoothing)
        return {"ce": losses.mean()}

    def weight_decay(self) -> float:
        return self.config.weight_decay if len(self.rows) > 1 else self.config.first_weight_decay

    def cosines(self, features: Tensor) -> Tensor:
        return F.normalize(features) @ F.normalize(torch.cat(list(self.rows))).T

    def classify(self, features: Tensor) -> Tensor:
        return self.scales * self.sigma * self.cosines(features)

    def features(self, images: Tensor) -> Tensor:
        return self.backbone(images)


def margin_ranking(cosines: Tensor, labels: Tensor, old_classes: int) -> Tensor:
    """An old class's image must prefer its class to the closest new ones, by a margin."""
    new = cosines[:, old_classes:]
    rivals = new.topk(min(RIVALS, new.shape[1])).values
    shortfalls = (MARGIN - cosines.gather(1, labels[:, None]) + rivals).relu().mean(1)
    old = labels < old_classes
    return shortfalls.where(old, 0).sum() / old.sum().clamp(min=1)
