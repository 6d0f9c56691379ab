"""DELTA: Decoupling Long-Tailed Online Continual Learning (Raghavan, He and Zhu, 2024)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from algos.acting import ReadOut
from algos.bases import Online
from algos.config import (
    BackboneName,
    Config,
    ImageCount,
    Positive,
    Range,
    ReadoutName,
    Recipe,
    Smoothing,
    ViewName,
    Weight,
)
from algos.data import Batch, gather
from algos.learner import Do, Fit, Task, TaskInfo, Update
from algos.parts import recipe
from algos.parts.augment import to_float
from algos.parts.backbones import frozen, make_backbone
from algos.parts.feeds import Augmentation, OnePass
from algos.parts.heads import GrowingLinear
from algos.parts.losses import count_labels, equalisation, supervised_contrastive
from algos.parts.memory import BalancedReservoir, Reservoir
from algos.parts.networks import trainable
from algos.randomness import Random


@dataclass(frozen=True, kw_only=True)
class DeltaConfig(Smoothing, Recipe, Config):
    """The defaults are those of the authors' released code, which differs from their paper."""

    backbone: BackboneName = "reduced_resnet18"
    """The feature extractor."""
    weight_decay: Weight = 0.0
    """Weight decay of both stages."""
    temperature: Positive = 0.09
    """τ of the contrastive loss."""
    pairing: Annotated[int, Range(at_least=0, at_most=1000)] = 2
    """Memory images replayed per stream image."""
    memory_size: ImageCount = 2000
    """Images in the reservoir."""
    projection: Annotated[int, Range(at_least=0, at_most=65_536)] = 0
    """Width of the linear projection under the contrastive loss; 0 for none."""
    augment: bool = True
    """Add an augmented view of every image."""
    view: ViewName = "scr"
    """That augmentation."""
    stage1_loss: Literal["both", "contrastive", "classification"] = "both"
    """`contrastive` is Eq. 5 as printed; Table 3 has both."""
    stage1_passes: Literal["separate", "one"] = "separate"
    """The contrastive loss passes each view alone, or shares the classifier's pass of both."""
    stage2: bool = True
    """Train the classifier again, on the frozen encoder."""
    stage2_features: Literal["unaugmented", "fresh", "reused"] = "unaugmented"
    """A new pass of the images as they are, a `fresh` one of both views, or stage 1's features."""
    classification_loss: Literal["equalisation", "cross_entropy"] = "equalisation"
    """Table 3's ablation."""
    prior: Literal["batch", "task"] = "batch"
    """P counts the labels of this batch, or of the task's batches so far."""
    readout: ReadOut[ReadoutName] = "class_mean"
    """`class_mean` and `lda` are fitted on the memory after each task."""
    memory: Literal["reservoir", "balanced"] = "reservoir"
    """`balanced` gives the classes equal shares, as far as their images go. Not in the paper."""

    def keeps_images(self) -> bool:
        return self.memory_size > 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.readout == "linear" and self.stage1_loss == "contrastive" and not self.stage2:
            raise ValueError(
                "with stage1_loss=contrastive and no stage2, the classifier never trains"
            )


class Delta(Online):
    Config = DeltaConfig
    config: DeltaConfig
    task_counts: Tensor

    def __init__(self, config: DeltaConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.encoder = make_backbone(config.backbone, image_size, config.input_size)
        self.projector = (
            nn.Linear(self.encoder.width, config.projection) if config.projection else nn.Identity()
        )
        self.classifier = GrowingLinear()
        memory = Reservoir if config.memory == "reservoir" else BalancedReservoir
        self.memory = memory(image_size, config.memory_size)
        self.augmentation = Augmentation(config.view)

    def grow(self, info: TaskInfo) -> None:
        self.classifier.grow(info.classes, self.encoder.width)
        self.register_buffer("task_counts", torch.zeros(info.classes, dtype=torch.int64))
        super().grow(info)

    def phases(self, task: Task) -> Sequence[Do | Fit]:
        config = self.config
        stream = OnePass(task.data, config.batch_size)
        update = partial(Update, optimizer=recipe.optimizer(config, config.weight_decay))
        updates = [update(parameters=trainable(self), loss=self.stage1, continues="stage 1")]
        if config.stage2:
            classifier = trainable(self.classifier)
            updates.append(update(parameters=classifier, loss=self.stage2, continues="stage 2"))
        learn = Fit(
            name="stream",
            steps=stream.steps,
            feed=partial(self.pair, stream),
            prepare=self.add_views,
            capture_prepare=self.augmentation.capturable,
            updates=updates,
            after_step=lambda step, random: self.end_step(
                task.data, stream.indices(step), random("reservoir", step)
            ),
        )
        return [learn, *self.read_out()]

    def pair(self, stream: OnePass, step: int, random: Random) -> Batch:
        """Section 4.3: stream images and their exemplars."""
        indices = stream.indices(step)
        slots = self.memory.draw(self.config.pairing * stream.batch_size, random("replay", step))
        draws = self.augmentation.draw(len(indices) + len(slots), random("augment", step))
        return gather([(stream.rows, indices), (self.memory, slots)], draws)

    def add_views(self, batch: Batch) -> Batch:
        """G: those, and an augmented view of each."""
        if self.config.augment:
            batch = self.augmentation.both(batch)
        counts = count_labels(batch.labels, len(self.task_counts))
        self.task_counts += counts
        prior = counts if self.config.prior == "batch" else self.task_counts
        return Batch(to_float(batch.images), batch.labels, {"counts": prior})

    def stage1(self, batch: Batch) -> dict[str, Tensor]:
        """Representation learning (Eq. 1 and 5)."""
        config, features, terms = self.config, None, {}
        apart = config.stage1_passes == "separate" and config.augment
        if config.stage1_loss != "classification":
            features = torch.cat([self.encoder(view) for view in batch.images.chunk(1 + apart)])
            terms["contrastive"] = supervised_contrastive(
                self.projector(features), batch.labels, config.temperature
            )
        if features is None or (apart and config.stage1_loss == "both"):
            features = self.encoder(batch.images)
        if config.stage1_loss != "contrastive":
            terms["classification"] = self.classification(features, batch)
        batch.extra["features"] = features.detach()
        return terms

    def stage2(self, batch: Batch) -> dict[str, Tensor]:
        """Balanced classifier learning on the frozen encoder (Eq. 6)."""
        features = batch.extra["features"]
        # Stored statistics lag so far behind at a rate of 0.1 that the classifier would diverge.
        if self.config.stage2_features == "fresh":
            with frozen(self.encoder, batch_statistics=True):
                features = self.encoder(batch.images)
        elif self.config.stage2_features == "unaugmented":
            with torch.no_grad():  # As in the authors' code, this moves the stored statistics.
                features = self.encoder(batch.images.chunk(1 + self.config.augment)[0])
        return {"classification": self.classification(features, batch)}

    def classification(self, features: Tensor, batch: Batch) -> Tensor:
        logits, labels = self.classify(features), batch.labels[: len(features)]
        smoothing = self.config.label_smoothing
        if self.config.classification_loss == "cross_entropy":
            return F.cross_entropy(logits, labels, label_smoothing=smoothing)
        return equalisation(logits, labels, batch.extra["counts"], smoothing)

    def classify(self, features: Tensor) -> Tensor:
        return self.classifier(features)
