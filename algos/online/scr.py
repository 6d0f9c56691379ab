"""SCR: Supervised Contrastive Replay (Mai, Li, Kim and Sanner, 2021)."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Generator, Tensor, nn

from algos.acting import ReadOut
from algos.bases import Online
from algos.config import OnlineConfig, Positive, Range, Recipe, SomeImages, ViewName
from algos.data import Batch
from algos.learner import Do, Fit, Task, Update
from algos.parts import recipe, replay
from algos.parts.backbones import make_backbone
from algos.parts.feeds import Augmentation, Epochs
from algos.parts.losses import supervised_contrastive
from algos.parts.memory import Reservoir

REVIEW_BATCH = 100


@dataclass(frozen=True, kw_only=True)
class SCRConfig(Recipe, OnlineConfig):
    memory_size: SomeImages = 2000
    """Stored images, from which the class means are taken."""
    replay_size: Annotated[int, Range(at_least=0, at_most=65_536)] = 32
    """Stored images replayed in each step."""
    view: ViewName = "scr"
    """The augmentation that makes each image's second view."""
    readout: ReadOut[Literal["class_mean", "lda"]] = "class_mean"
    """It has no head of its own."""
    temperature: Positive = 0.1
    """τ of the contrastive loss."""
    review: bool = True
    """After each task, pass once over the memory with a tenth of the gradient."""

    def planned_steps(self, tasks: Sequence[Sequence[int]]) -> list[int]:
        seen = itertools.accumulate(map(sum, tasks))
        return [
            steps + self.review * math.ceil(min(images, self.memory_size) / REVIEW_BATCH)
            for steps, images in zip(super().planned_steps(tasks), seen, strict=True)
        ]


class SCR(Online):
    Config = SCRConfig
    config: SCRConfig

    def __init__(self, config: SCRConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.encoder = make_backbone(config.backbone, image_size, config.input_size)
        width = self.encoder.width
        self.projector = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 128))
        self.memory = Reservoir(image_size, config.memory_size)
        self.augmentation = Augmentation(config.view)

    def phases(self, task: Task) -> Sequence[Do | Fit]:
        config = self.config
        learn = replay.one_pass(
            config,
            task,
            self.parameters(),
            retrieve=self.retrieve,
            loss=self.loss,
            store=self.end_step,
            views=self.augmentation,
        )
        return [learn, *([self.review()] if config.review else []), *self.read_out()]

    def retrieve(self, stream: Batch, generator: Generator) -> Batch:
        return stream + self.memory.sample(self.config.replay_size, generator)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Each view has a pass of its own, and so its own batch statistics."""
        features = torch.cat([self.encoder(view) for view in batch.images.chunk(2)])
        projected, temperature = self.projector(features), self.config.temperature
        return {"contrastive": supervised_contrastive(projected, batch.labels, temperature)}

    def review(self) -> Fit:
        config = self.config
        feed = Epochs(self.memory, REVIEW_BATCH, 1, self.augmentation)
        update = Update(
            parameters=[*self.parameters()],
            optimizer=recipe.optimizer(config, config.weight_decay),
            loss=self.review_loss,
        )
        return Fit(
            name="review",
            steps=feed.steps,
            feed=feed.pick,
            prepare=self.augmentation.both,
            capture_prepare=self.augmentation.capturable,
            updates=[update],
            after_step=lambda step, random: self.update_average(),
        )

    def review_loss(self, batch: Batch) -> dict[str, Tensor]:
        return {f"review/{name}": term / 10 for name, term in self.loss(batch).items()}
