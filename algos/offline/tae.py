"""TaE: Task-aware Expandable Representation for Long Tail Class Incremental Learning
(Li, Wu, Liu and Ji, 2024)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from algos.acting import Later
from algos.bases import Herding
from algos.config import (
    BelowOne,
    CentroidSettings,
    OfflineConfig,
    OfflineRecipe,
    Range,
    Weight,
)
from algos.data import Batch, Joined, in_batches, send
from algos.learner import Do, Fit, Task, TaskInfo
from algos.parts import recipe
from algos.parts.backbones import frozen, make_backbone
from algos.parts.branches import SparseBranches
from algos.parts.centroids import Centroids
from algos.parts.features import class_means, encode
from algos.parts.folding import unchanging
from algos.parts.heads import GrowingLinear
from algos.parts.losses import auxiliary_loss, class_weights
from algos.parts.tensors import gradients
from algos.parts.views import find_view
from algos.randomness import Random


@dataclass(frozen=True, kw_only=True)
class TaEConfig(CentroidSettings, OfflineRecipe, OfflineConfig):
    QUICK_LIMITS: ClassVar[Mapping[str, int]] = {**OfflineConfig.QUICK_LIMITS, "head_epochs": 2}

    p: Later[Annotated[float, Range(above=0, at_most=1)]] = 0.3
    """The fraction of the backbone's parameters that each later task trains."""
    gamma1: Later[Weight] = 1.0
    """γ1, the weight of cross-entropy."""
    gamma2: Later[Weight] = 1.0
    """γ2, the weight of L_min, which pulls features to their centroid."""
    gamma3: Later[Weight] = 1.0
    """γ3, the weight of L_max, which pushes centroids apart."""
    beta: Later[BelowOne] = 0.95
    """β of the class weights (Eq. 5)."""
    centroids: bool = True
    """Use L_min and L_max (Table 3's ablation)."""
    reweight: Later[bool] = True
    """Weight the cross-entropy by class (Table 3's ablation)."""
    new_class_factor: Later[Literal["mean_one", "printed", "off"]] = "mean_one"
    """W^t of Eq. 6. As printed it is far below 1, and new classes are hardly learnt."""
    expansion: Literal["branches", "in_place"] = "branches"
    """Keep every task's network as a frozen branch, or update one network."""
    selection: Later[Literal["signed", "magnitude", "random"]] = "signed"
    """Sum the batches' gradients (Algorithm 1) or their magnitudes, or pick at random."""
    selection_passes: Later[Annotated[int, Range(at_least=1, at_most=1000)]] = 1
    """Passes over the task that selection sums. All but the first are augmented."""
    new_rows: Later[Literal["random", "class_mean"]] = "random"
    """How the head's rows for new classes start."""
    head_epochs: Later[Annotated[int, Range(at_least=0, at_most=100_000)]] = 0
    """Epochs of retraining the head alone after each later task."""
    exemplars: Literal["herding", "random"] = "herding"
    """How exemplars are picked."""

    # These are how the first author's earlier code does it.
    weighting: Later[Literal["loss", "logits"]] = "loss"
    """The class weights multiply the loss, or divide the logits."""
    first_loss: Literal["plain", "full"] = "plain"
    """The first task trains with plain cross-entropy, or with all of Eq. 4."""
    centroid_features: Literal["all", "newest"] = "all"
    """Which branches' features the centroids are compared with."""
    auxiliary: Weight = 0.0
    """The weight of DER's auxiliary head, which reads the newest branch."""
    align: Later[bool] = False
    """DER's weight alignment, after each later task."""

    def acts_from(self) -> Mapping[str, int]:
        in_loss = (
            "gamma1",
            "gamma2",
            "gamma3",
            "beta",
            "reweight",
            "new_class_factor",
            "weighting",
        )
        at_once = in_loss if self.first_loss == "full" else ()
        return {name: task for name, task in super().acts_from().items() if name not in at_once}

    def epochs_of(self, task: int) -> int:
        return self.epochs + self.head_epochs if task else self.first_epochs


class TaE(Herding):
    Config = TaEConfig
    config: TaEConfig

    def __init__(self, config: TaEConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        backbone = make_backbone(config.backbone, image_size, config.input_size)
        self.branches = SparseBranches(backbone, keep_branches=config.expansion == "branches")
        self.head = GrowingLinear()

    def grow(self, info: TaskInfo) -> None:
        if info.index:
            self.branches.add_branch(self.config.p)
        self.head.grow(info.classes, self.branches.width)
        newest = self.branches.newest.width
        width = self.branches.width if self.config.centroid_features == "all" else newest
        self.centroids = Centroids(info.classes, width)
        if self.config.auxiliary:
            self.auxiliary = GrowingLinear()
            self.auxiliary.grow(info.new_classes + 1, newest)
        self.grow_readout(info, self.branches.width)

    def phases(self, task: Task) -> Sequence[Do | Fit]:
        config, remember = self.config, Do("herd", self.herd)
        centroids = [Do("centroids", self.start_centroids)] if config.centroids else []
        if task.info.index == 0 and config.first_loss == "plain":
            trained = [*self.branches.parameters(), *self.head.parameters()]
            return [recipe.first_task_with(config, task, trained, self.first_task_loss), remember]
        loss = partial(self.loss, task.info, self.class_weights(task))
        if task.info.index == 0:
            return [
                *centroids,
                recipe.first_task_with(config, task, self.parameters(), loss),
                remember,
            ]
        rows, masks = Joined(task.data, self.memory), self.branches.masks()
        return [
            Do("select", self.select),
            *centroids,
            recipe.later_task(
                config, rows, self.parameters(), loss, epochs=config.epochs, masks=masks
            ),
            *([self.retrain_head(task)] if config.head_epochs else []),
            *([Do("align", self.align)] if config.align else []),
            remember,
        ]

    def select(self, task: Task, random: Random) -> None:
        """Algorithm 1: the fraction p of parameters with the largest gradient on the new task."""
        config, weights = self.config, [*self.branches.parameters()]
        if config.new_rows == "class_mean":
            self.start_new_rows(task)
        if config.selection == "random":
            draws = random("selection")
            self.branches.select([torch.rand(w.shape, generator=draws) for w in weights])
            return
        totals = [torch.zeros_like(weight) for weight in weights]
        for repeat in range(config.selection_passes):
            draws = random("augment", repeat)
            for batch in in_batches(task.data, config.batch_size):
                images = find_view(config.view)(batch.images, draws) if repeat else batch.images
                with torch.enable_grad():
                    logits = self.head(self.branches.before_expansion(images))
                    loss = self.selection_loss(logits, batch)
                for total, gradient in zip(totals, gradients(loss, weights), strict=True):
                    total += gradient.abs() if config.selection == "magnitude" else gradient
        self.branches.select([total.abs() for total in totals])

    def selection_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        return F.cross_entropy(logits, batch.labels, reduction="sum")

    def start_new_rows(self, task: Task) -> None:
        """Point each new row at its class's mean feature, at the old rows' mean length."""
        old = task.info.old_classes
        features, labels = encode(self.branches.before_expansion, task.data)
        means, _ = class_means(features, labels, task.info.classes)
        rows = self.head.weight[:, : means.shape[1]]
        rows[old:] = F.normalize(means[old:], dim=1) * rows[:old].norm(dim=1).mean()

    def start_centroids(self, task: Task, random: Random) -> None:
        rows = Joined(task.data, self.memory)
        self.centroids.start(lambda images: self.compared(self.branches(images)), rows)

    def loss(self, info: TaskInfo, weights: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Eq. 4, on the new data and the exemplars."""
        config, features = self.config, self.branches(batch.images)
        terms = {"ce": config.gamma1 * self.weighted(self.head(features), batch, weights)}
        if config.centroids:
            terms |= self.centroids.terms(self.compared(features), batch, config)
        if config.auxiliary and info.index:
            logits = self.auxiliary(features[:, -self.branches.newest.width :])
            terms["auxiliary"] = config.auxiliary * auxiliary_loss(logits, batch, info.old_classes)
        return terms

    def weighted(self, logits: Tensor, batch: Batch, weights: Tensor) -> Tensor:
        if self.config.weighting == "logits":
            return self.cross_entropy(logits / weights.where(weights > 0, 1), batch)
        return self.cross_entropy(logits, batch, weights)

    def compared(self, features: Tensor) -> Tensor:
        return features[:, -self.centroids.vectors.shape[1] :]

    def class_weights(self, task: Task) -> Tensor:
        """Eq. 5 and 6, from the counts of the new data and the exemplars."""
        config, weights = self.config, torch.ones(task.info.classes)
        if config.reweight:
            rows = Joined(task.data, self.memory)
            weights = class_weights(rows, task.info, config.beta, config.new_class_factor)
        return send(weights, self.head.weight.device)

    def retrain_head(self, task: Task) -> Fit:
        """Section 3.1's classifier stage, read as a step of its own."""
        config, loss = self.config, partial(self.head_loss, self.class_weights(task))
        rows, head = Joined(task.data, self.memory), self.head.parameters()
        return recipe.later_task(config, rows, head, loss, epochs=config.head_epochs, name="head")

    def head_loss(self, weights: Tensor, batch: Batch) -> dict[str, Tensor]:
        with frozen(self.branches), unchanging():
            features = self.branches(batch.images)
        return {"ce": self.weighted(self.head(features), batch, weights)}

    def align(self, task: Task, random: Random) -> None:
        self.head.align(task.info.old_classes)

    def herd(self, task: Task, random: Random) -> None:
        if self.config.exemplars == "herding":
            super().herd(task, random)
            return
        quota = self.config.quota(task.info.classes)
        self.memory.shrink(quota)
        self.memory.add_random(task.data, quota, random("exemplars"))
        self.fit_readout(task, random)

    def features(self, images: Tensor) -> Tensor:
        return self.branches(images)

    def classify(self, features: Tensor) -> Tensor:
        return self.head(features)
