"""DER++: Dark Experience for General Continual Learning (Buzzega, Boschini, Porrello, Abati and
Calderara, 2020). It is unrelated to `der`."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from algos.bases import Replay
from algos.config import OnlineConfig, OnlineRecipe, Positive, ViewName, Weight
from algos.data import Batch, Rows, send
from algos.learner import TaskInfo
from algos.parts import replay
from algos.parts.memory import Reservoir


@dataclass(frozen=True, kw_only=True)
class DERPPConfig(OnlineRecipe, OnlineConfig):
    lr: Positive = 0.01
    """Learning rate."""
    view: ViewName = "crop"
    """The augmentation."""
    alpha: Weight = 0.25
    """α, the weight of matching the stored logits."""
    beta: Weight = 1.0
    """β, the weight of the stored labels' cross-entropy."""


class LogitReservoir(Reservoir):
    """Each image keeps the logits of its own step. A class that came later has ∞."""

    logits: Tensor
    latest: Tensor
    """Of the stream batch that is about to be offered."""

    def __init__(self, image_size: int, capacity: int, batch_size: int) -> None:
        super().__init__(image_size, capacity)
        self.register_buffer("logits", torch.zeros(0, 0), persistent=False)
        self.register_buffer("latest", torch.zeros(batch_size, 0), persistent=False)

    def add_classes(self, count: int) -> None:
        self.logits = F.pad(self.logits, (0, count), value=torch.inf)
        self.latest = F.pad(self.latest, (0, count))

    def overwrite(self, slots: Tensor, rows: Rows, indices: Tensor) -> None:
        super().overwrite(slots, rows, indices)
        if len(self.logits) < len(self):
            self.logits = F.pad(self.logits, (0, 0, 0, len(self.pixels) - len(self.logits)))
        if len(slots):
            slots, places = send(torch.stack([slots, indices % len(self.latest)]), self.device)
            self.logits[slots] = self.latest[places]

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() | {"logits": self.logits[: len(self)].clone()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.logits = state["logits"].to(self.device, copy=True)


class DERPP(Replay):
    Config = DERPPConfig
    config: DERPPConfig
    memory: LogitReservoir

    def __init__(self, config: DERPPConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.memory = LogitReservoir(image_size, config.memory_size, config.batch_size)

    def grow(self, info: TaskInfo) -> None:
        super().grow(info)
        self.memory.add_classes(info.new_classes)

    def retrieve(self, stream: Batch, generator: Generator) -> Batch:
        """Two independent draws, which share the replay budget."""
        memory, count = self.memory, self.config.replay_size
        slots = memory.draw(count // 2, generator)
        matched = memory.fetch(slots, slots=slots)
        batch = replay.beside(stream, matched + memory.sample(count - count // 2, generator))
        batch.extra["stored logits"] = memory.logits[matched.extra["slots"]]
        return batch

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        (stream, replayed), stored = replay.apart(batch), batch.extra["stored logits"]
        logits = self.logits(stream.images)
        self.memory.latest[: len(stream)] = logits.detach()
        terms = {"stream": self.cross_entropy(logits, stream)}
        if len(stored):
            known = stored.isfinite()
            errors = (self.logits(replayed.images[: len(stored)]) - stored).where(known, 0)
            terms["logits"] = self.config.alpha * errors.square().sum() / known.sum()
        if len(labelled := replay.part(replayed, slice(len(stored), None))):
            logits = self.logits(labelled.images)
            terms["labels"] = self.config.beta * self.cross_entropy(logits, labelled)
        return terms
