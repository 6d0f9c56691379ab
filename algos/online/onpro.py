"""OnPro: Online Prototype Learning (Wei, Ye, Huang, Zhang and Shan, 2023)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn
from torch.optim import Optimizer

from algos.bases import Replay
from algos.config import (
    BatchSize,
    OnlineConfig,
    OptimizerName,
    Positive,
    Recipe,
    Smoothing,
    SomeImages,
    Weight,
)
from algos.data import Batch, send
from algos.learner import TaskInfo
from algos.parts import recipe
from algos.parts.augment import to_float
from algos.parts.memory import Reservoir
from algos.parts.views import ZOOM_DRAWS, sometimes_grey, zoom

VARIANTS = 16
REPLAYED_PER_CLASS = 7
BLEND_PROBABILITY = 0.2


@dataclass(frozen=True, kw_only=True)
class OnProConfig(Smoothing, Recipe, OnlineConfig):
    lr: Positive = 5e-4
    """Learning rate."""
    optimizer: OptimizerName = "adam"
    """The Adams have a second β of 0.99."""
    weight_decay: Weight = 1e-4
    """Weight decay."""
    memory_size: SomeImages = 2000
    """Stored images. After the first task, the classifier learns from these alone."""
    replay_size: BatchSize = 32
    """The most stored images replayed in a step."""
    instance_temperature: Positive = 0.07
    """τ of the instance loss."""
    prototype_temperature: Positive = 0.5
    """τ of the prototype loss."""


class OnPro(Replay):
    Config = OnProConfig
    config: OnProConfig
    prototypes: Tensor
    """Of the last replay batch; zero for a class that was not in it."""

    def __init__(self, config: OnProConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        width = self.network.backbone.width
        # The instance loss sets projections beside a slice of the feature, which must be wider.
        self.projector = nn.Linear(width, min(128, (width + 1) // 2))
        self.memory = Reservoir(image_size, config.memory_size)

    def grow(self, info: TaskInfo) -> None:
        super().grow(info)
        self.register_buffer("prototypes", torch.zeros(info.classes, self.projector.out_features))

    def optimizer(self) -> Callable[[Any], Optimizer]:
        return recipe.optimizer(self.config, self.config.weight_decay, betas=(0.9, 0.99))

    def retrieve(self, stream: Batch, generator: Generator) -> Batch:
        """The batch itself is what the classifier learns from. The rest is in `extra`."""
        info, count, device = self.info, self.config.replay_size, stream.labels.device
        count = min(count, REPLAYED_PER_CLASS * info.classes) if info.index else count
        replayed = self.memory.sample(count, generator)
        stream = unblended(stream)
        taught = self.blend(replayed, generator) if info.index else stream
        last_start = self.projector.in_features - self.projector.out_features
        starts = torch.randint(max(1, last_start), (2, 1), generator=generator)
        extra = taught.extra | {
            "stream": two_views(variants(stream.images), generator),
            "stream labels": stream.labels,
            "slices": send(starts + torch.arange(self.projector.out_features), device),
        }
        if len(replayed):
            extra["replay"] = two_views(to_float(replayed.images), generator)
            extra["replay labels"] = replayed.labels
        if info.index:
            extra["blends"] = two_views(variants(taught.images), generator)
        return Batch(view(taught.images, generator), taught.labels, extra)

    def blend(self, replayed: Batch, generator: Generator) -> Batch:
        """Adaptive prototypical feedback: mix at random, and mix the classes most alike."""
        prototypes, device = self.prototypes.cpu(), replayed.labels.device
        if not prototypes.any():  # A task's first step.
            return unblended(replayed)
        classes = self.memory.labels.unique()
        classes = classes[prototypes[classes].any(1)]
        base = len(replayed) if len(classes) < 2 else int(0.9 * len(replayed))
        partners = send(torch.randperm(base, generator=generator), device)
        first = Batch(replayed.images[:base], replayed.labels[:base])
        second = Batch(first.images[partners], first.labels[partners])
        shares = 0.6 * torch.rand(base, generator=generator)
        if rest := len(replayed) - base:
            chances = confusion_chances(prototypes[classes])
            pairs = torch.combinations(classes)[
                chances.multinomial(rest, True, generator=generator)
            ]
            members = (pairs.flatten()[:, None] == self.memory.labels).float()
            slots = members.multinomial(1, generator=generator).view(rest, 2)
            first += self.memory.fetch(slots[:, 0])
            second += self.memory.fetch(slots[:, 1])
            betas = np.random.default_rng(generator.initial_seed()).beta(0.4, 0.4, rest)
            shares = torch.cat([shares, torch.from_numpy(betas).float()])
        blended = torch.rand(len(shares), generator=generator) < BLEND_PROBABILITY
        shares = send(shares * blended, device)
        images = to_float(first.images).lerp(to_float(second.images), shares.view(-1, 1, 1, 1))
        return Batch(images, first.labels, {"partners": second.labels, "shares": shares})

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        extra, temperature = batch.extra, self.config.instance_temperature
        stream_labels, streamed = extra["stream labels"], len(extra["stream"])
        groups = [extra[name] for name in ("stream", "blends") if name in extra]
        features, projected = self.embed(torch.cat(groups))
        of_stream = similarities(features[:streamed], projected[:streamed], extra["slices"][0])
        upright = projected[:streamed].view(2, VARIANTS, len(stream_labels), -1)[:, 0]
        terms = {
            "stream instances": stream_instance_loss(of_stream / temperature, stream_labels),
            "stream prototypes": self.prototype_loss(upright, stream_labels)[0],
        }
        if "blends" in extra:
            of_blends = similarities(features[streamed:], projected[streamed:], extra["slices"][1])
            # A true blend is a class of its own.
            pure = (extra["shares"] == 0) | (extra["partners"] == batch.labels)
            labels = batch.labels.where(pure, -1 - torch.arange(len(batch), device=pure.device))
            terms["replay instances"] = replay_instance_loss(of_blends / temperature, labels)
        if "replay" in extra:
            views = self.embed(extra["replay"])[1].unflatten(0, (2, -1))
            terms["replay prototypes"], means = self.prototype_loss(views, extra["replay labels"])
            self.prototypes.copy_(means.detach().mean(0))
        return terms | {"ce": self.cross_entropy(self.logits(batch.images), batch)}

    def embed(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.network.backbone(images)
        return F.normalize(features), F.normalize(self.projector(features))

    def prototype_loss(self, views: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's mean in one view must pick out its mean in the other. Returns the means."""
        classes = torch.arange(len(self.prototypes), device=labels.device)
        members = (classes[:, None] == labels).float()
        means = members @ views / members.sum(1, keepdim=True).clamp(min=1)
        unit, present = F.normalize(means.flatten(0, 1)), members.any(1).repeat(2)
        rivals = present & ~torch.eye(len(unit), dtype=torch.bool, device=unit.device)
        logits = (unit @ unit.T / self.config.prototype_temperature).masked_fill(~rivals, -1e9)
        twins = logits.log_softmax(1).roll(len(classes), 1).diagonal()
        return -twins.where(present, 0).sum() / present.sum(), means


def unblended(batch: Batch) -> Batch:
    shares = torch.zeros(len(batch), device=batch.labels.device)
    return Batch(to_float(batch.images), batch.labels, {"partners": batch.labels, "shares": shares})


def confusion_chances(prototypes: Tensor) -> Tensor:
    """For each pair of classes, in the order of `torch.combinations`."""
    return (1 / F.pdist(prototypes).clamp(min=1e-6)).softmax(0)


def variants(images: Tensor) -> Tensor:
    """Neither, either or both halves turned by 180°, each at four rotations. The first is as is."""
    halves = [(half, half.flip(2, 3)) for half in images.chunk(2, 3)]
    joined = torch.cat([torch.cat([left, right], 3) for left in halves[0] for right in halves[1]])
    return torch.cat([joined.rot90(turns, (2, 3)) for turns in range(4)])


def view(images: Tensor, generator: Generator) -> Tensor:
    draws = send(torch.rand(len(images), ZOOM_DRAWS + 1, generator=generator), images.device)
    return sometimes_grey(zoom(images, 0.3, draws), 0.25, draws[:, -1])


def two_views(images: Tensor, generator: Generator) -> Tensor:
    return torch.cat([images, view(images, generator)])


def similarities(features: Tensor, projected: Tensor, columns: Tensor) -> Tensor:
    return projected @ (projected + features.index_select(1, columns)).T


def stream_instance_loss(logits: Tensor, labels: Tensor) -> Tensor:
    itself = torch.eye(len(logits), dtype=torch.bool, device=logits.device)
    losses = -logits.masked_fill(itself, -1e9).log_softmax(1)
    kin = _kin(labels)
    twins = losses.roll(len(losses) // 2, 1).diagonal()
    return (twins + 2 * losses.where(kin & ~itself, 0).sum(1) / kin.sum(1)).mean()


def replay_instance_loss(logits: Tensor, labels: Tensor) -> Tensor:
    kin = _kin(labels)
    return (-logits.log_softmax(1).where(kin, 0).sum(1) / kin.sum(1)).mean()


def _kin(labels: Tensor) -> Tensor:
    """Which views share both class and variant."""
    variant = torch.arange(VARIANTS, device=labels.device)[:, None]
    names = (labels * VARIANTS + variant).flatten().repeat(2)
    return names[:, None] == names
