"""DGR: Gradient Reweighting: Towards Imbalanced Class-Incremental Learning (He, 2024)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from algos.acting import Later
from algos.bases import Herding, OneNetwork
from algos.config import Drops, EpochCount, OfflineConfig, OfflineRecipe, ViewName, Weight
from algos.data import Batch, Joined, Rows, send
from algos.learner import Do, Fit, Task, TaskInfo
from algos.parts import recipe
from algos.parts.losses import DISTILLATION_TEMPERATURE, distillation
from algos.parts.networks import Frozen, trainable
from algos.randomness import Random


@dataclass(frozen=True, kw_only=True)
class DGRConfig(OfflineRecipe, OfflineConfig):
    FIRST_DROPS: ClassVar[Drops] = Drops(at=(80, 120), of=160)
    DROPS: ClassVar[Drops] = FIRST_DROPS

    first_epochs: EpochCount = 160
    """Epochs of the first task."""
    epochs: Later[EpochCount] = 160
    """Epochs of each later task."""
    weight_decay: Later[Weight] = 5e-4
    """Weight decay of later tasks."""
    view: ViewName = "crop"
    """The augmentation."""
    logit_adjustment: Weight = 1.0
    """The weight of the log prior in the cross-entropy."""
    distillation: Later[Weight] = 0.7
    """The weight of the distillation, before it is scaled by √(old / new images)."""


class Lost(NamedTuple):
    """What the old classes gave up to fit the memory."""

    shares: Tensor
    """a: each class's lost images, scaled to length 1."""
    evenness: float
    """σ: their entropy, from 0 to 1."""
    old_images: int
    new_images: int


class DGR(Herding, OneNetwork):
    Config = DGRConfig
    config: DGRConfig
    accumulated: Tensor
    """Φ: the summed lengths of each class's gradients in this task."""

    def __init__(self, config: DGRConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.sizes: list[int] = []
        """Of the earlier tasks' classes, before they were cut to the memory."""

    def grow(self, info: TaskInfo) -> None:
        if info.index:
            self.teacher = Frozen(self.network)
        super().grow(info)
        self.register_buffer("accumulated", torch.zeros(info.classes))

    def phases(self, task: Task) -> Sequence[Do | Fit]:
        config, weights, herd = self.config, trainable(self), Do("herd", self.herd)
        if task.info.index == 0:
            return [recipe.first_task_with(config, task, weights, partial(self.loss, None)), herd]
        rows = Joined(task.data, self.memory)
        loss = partial(self.loss, self.lost(task.data, task.info.old_classes))
        return [recipe.later_task(config, rows, weights, loss, epochs=config.epochs), herd]

    def lost(self, new: Rows, old_classes: int) -> Lost:
        sizes = torch.tensor(self.sizes[:old_classes])
        lost = (sizes - self.memory.labels.bincount(minlength=old_classes)[:old_classes]).float()
        entropy = float(torch.special.entr(F.normalize(lost + 0.001, p=1, dim=0)).sum())
        evenness = entropy / math.log(old_classes) if old_classes > 1 else 1.0
        shares = send(F.normalize(lost, dim=0), new.device)
        return Lost(shares, evenness, int(sizes.sum()), len(new))

    def loss(self, lost: Lost | None, batch: Batch) -> dict[str, Tensor]:
        """The backbone takes the plain gradient. The head's is replaced, by a term worth zero."""
        features, head = self.features(batch.images), self.network.head
        logits = F.linear(features, head.weight.detach(), head.bias.detach())
        if not logits.requires_grad:  # The whole backbone is frozen.
            logits.requires_grad_()
        terms = {"ce": self.cross_entropy(logits, batch)}
        if lost:
            terms["kd"] = self.distillation(logits, self.teacher(batch.images), lost)
        inputs = F.pad(features.detach(), (0, 1), value=1)  # The last column is the bias's.
        by_row = [
            torch.autograd.grad(term, logits, retain_graph=True)[0].T @ inputs
            for term in terms.values()
        ]
        moved = (
            torch.cat([head.weight, head.bias[:, None]], 1) * self.reweight(lost, *by_row)
        ).sum()
        return terms | {"head": moved - moved.detach()}

    def distillation(self, logits: Tensor, teacher: Tensor, lost: Lost) -> Tensor:
        blended = teacher.lerp(logits[:, : teacher.shape[1]], lost.shares)
        loss = distillation(blended, teacher).lerp(distillation(logits, teacher), lost.evenness)
        scale = math.sqrt(lost.old_images / lost.new_images) * DISTILLATION_TEMPERATURE**2
        return self.config.distillation * scale * loss

    def reweight(self, lost: Lost | None, of_ce: Tensor, of_kd: Tensor | None = None) -> Tensor:
        """Each class's row is held back by how far it has already been pushed."""
        self.accumulated += of_ce[:, :-1].norm(dim=1)
        pushed = self.accumulated.clamp(min=1e-12)
        if lost is None or of_kd is None:
            return of_ce * (pushed.min() / pushed)[:, None]
        old, new = pushed.tensor_split([len(lost.shares)])
        ratio = new.mean() / old.mean()
        damping = math.exp(-lost.old_images / (lost.old_images + lost.new_images))
        old, new = (
            ratio.clamp(max=1) * old.min() / old,
            (damping * ratio).clamp(max=1) * new.min() / new,
        )
        of_ce, length = of_ce * torch.cat([old, new])[:, None], of_kd[:, :-1].norm()
        return of_ce + of_kd * (of_ce[:, :-1].norm() / length).where(length > 0, 0)

    def herd(self, task: Task, random: Random) -> None:
        self.sizes += task.data.labels.bincount()[task.info.old_classes :].tolist()
        super().herd(task, random)

    def get_extra_state(self) -> list[int]:
        return list(self.sizes)

    def set_extra_state(self, state: list[int]) -> None:
        self.sizes = list(state)
