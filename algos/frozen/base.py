"""What these methods share. Their features never change, so a run can be handed them ready."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import torch
from torch import Tensor

from algos.config import BackboneName, Config, InputSize, Range
from algos.data import Batch, Rows, send
from algos.learner import Do, Learner, Task
from algos.parts.backbones import make_backbone
from algos.parts.features import encode
from algos.randomness import Random

DINOV2 = "timm:vit_small_patch14_dinov2.lvd142m"
Width = Annotated[int, Range(at_least=0, at_most=32_768)]


@dataclass(frozen=True, kw_only=True)
class FrozenConfig(Config):
    CHECKED_WITH: ClassVar[Mapping[str, Any]] = {"backbone": "resnet32", "input_size": None}

    backbone: BackboneName = DINOV2
    """The pretrained feature extractor."""
    input_size: InputSize = 224
    """The side that images are resized to for the backbone."""

    def planned_steps(self, tasks: Sequence[Sequence[int]]) -> list[int]:
        return [0] * len(tasks)


class FeatureRows(Rows):
    """Its batches hold N×width features in place of images."""

    def __init__(self, features: Tensor, labels: Tensor, device: torch.device) -> None:
        self._features, self.labels, self._device = features, labels, device

    @property
    def device(self) -> torch.device:
        return self._device

    def fetch(self, indices: Tensor, **along: Tensor) -> Batch:
        features, labels = self._features[indices], self.labels[indices]
        return Batch(send(features, self._device), send(labels, self._device))


class OnFrozenFeatures(Learner):
    """A method defines `learn` and `classify`."""

    def __init__(self, config: FrozenConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.backbone = make_backbone(config.backbone, image_size, config.input_size)
        self.backbone.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def phases(self, task: Task) -> Sequence[Do]:
        def learn(task: Task, random: Random) -> None:
            self.learn(*encode(self.features, task.data), task, random)

        return [Do("learn", learn)]

    def learn(self, features: Tensor, labels: Tensor, task: Task, random: Random) -> None:
        raise NotImplementedError

    def classify(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def features(self, images: Tensor) -> Tensor:
        return images if images.dim() == 2 else self.backbone(images)

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.features(images))
