"""Stored images, and the rules that choose them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from algos.data import Batch, Rows, send
from algos.parts.features import Encoder, encode


class Memory(nn.Module, Rows):
    """Rows that hold their own pixels on the device. Labels and counts stay on the host."""

    pixels: Tensor

    def __init__(self, image_size: int) -> None:
        super().__init__()
        self.image_size = image_size
        # Flat rows, which a change of the learner's memory format leaves alone.
        empty = torch.empty(0, image_size * image_size * 3, dtype=torch.uint8)
        self.register_buffer("pixels", empty, persistent=False)
        self.labels = torch.empty(0, dtype=torch.int64)
        self.offered = 0

    @property
    def device(self) -> torch.device:
        return self.pixels.device

    def images(self, indices: Tensor, sent: Tensor) -> Tensor:
        return self.pixels[sent].view(-1, self.image_size, self.image_size, 3)

    def draw(self, count: int, generator: Generator) -> Tensor:
        """Up to `count` distinct slots, uniformly."""
        return torch.randperm(len(self), generator=generator)[:count]

    def sample(self, count: int, generator: Generator) -> Batch:
        return self.fetch(self.draw(count, generator))

    def append(self, rows: Rows, indices: Tensor) -> None:
        start, end = len(self), len(self) + len(indices)
        if end > len(self.pixels):  # Doubling keeps the copying linear in the size reached.
            self.pixels = F.pad(self.pixels[:start], (0, 0, 0, max(start, len(indices))))
        self.labels = F.pad(self.labels, (0, len(indices)))
        self.overwrite(torch.arange(start, end), rows, indices)

    def overwrite(self, slots: Tensor, rows: Rows, indices: Tensor) -> None:
        if len(slots):
            batch = rows.fetch(indices, slots=slots)
            self.pixels[batch.extra["slots"]] = batch.images.permute(0, 2, 3, 1).flatten(1)
            self.labels[slots] = rows.labels[indices]

    def keep(self, slots: Tensor) -> None:
        self.pixels = self.pixels[send(slots, self.pixels.device)]
        self.labels = self.labels[slots]

    def get_extra_state(self) -> dict[str, Any]:
        pixels = self.pixels[: len(self)].clone()  # A view would save the spare room too.
        return {"pixels": pixels, "labels": self.labels.clone(), "offered": self.offered}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.pixels = state["pixels"].to(self.pixels.device, copy=True)
        self.labels = state["labels"].clone()
        self.offered = state["offered"]


class Reservoir(Memory):
    """Keeps every image offered so far with the same probability."""

    def __init__(self, image_size: int, capacity: int) -> None:
        super().__init__(image_size)
        self.capacity = capacity

    def offer(self, rows: Rows, indices: Tensor, generator: Generator) -> None:
        room = self.capacity - len(self)
        self.append(rows, indices[:room])
        arrivals = self.offered + 1 + torch.arange(len(indices))
        slots = (
            torch.rand(len(indices), dtype=torch.float64, generator=generator) * arrivals
        ).long()
        # A dictionary, so that the later of two images drawn for one slot wins.
        drawn = zip(slots[room:].tolist(), indices[room:].tolist(), strict=True)
        winners = {slot: index for slot, index in drawn if slot < self.capacity}
        self._replace(winners, rows)
        self.offered += len(indices)

    def _replace(self, winners: dict[int, int], rows: Rows) -> None:
        if winners:
            self.overwrite(torch.tensor(list(winners)), rows, torch.tensor(list(winners.values())))


class ClassAwareReservoir(Reservoir):
    """Fills up, then asks `choose_slot` about each image. It counts every class's arrivals."""

    def __init__(self, image_size: int, capacity: int) -> None:
        super().__init__(image_size, capacity)
        self.arrivals: dict[int, int] = {}

    def choose_slot(self, label: int, labels: Tensor, generator: Generator) -> int | None:
        """The slot that an image takes, if any. `arrivals` already counts it."""
        raise NotImplementedError

    def offer(self, rows: Rows, indices: Tensor, generator: Generator) -> None:
        room = self.capacity - len(self)
        self.append(rows, indices[:room])
        labels, winners = self.labels.clone(), {}
        for place, index in enumerate(indices.tolist()):
            label = int(rows.labels[index])
            self.arrivals[label] = self.arrivals.get(label, 0) + 1
            full = place >= room and self.capacity
            if full and (slot := self.choose_slot(label, labels, generator)) is not None:
                labels[slot], winners[slot] = label, index
        self._replace(winners, rows)
        self.offered += len(indices)

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() | {"arrivals": dict(self.arrivals)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.arrivals = dict(state["arrivals"])


class BalancedReservoir(ClassAwareReservoir):
    """Once full, a smaller class takes slots from a largest one; a largest class is a reservoir."""

    def choose_slot(self, label: int, labels: Tensor, generator: Generator) -> int | None:
        stored = labels.bincount(minlength=label + 1)
        which, whether = torch.rand(2, dtype=torch.float64, generator=generator).tolist()
        if self.may_grow(label, stored):
            slots = (stored[labels] == stored.max()).nonzero()
        elif whether < stored[label] / self.arrivals[label]:
            slots = (labels == label).nonzero()
        else:
            return None
        return int(slots[int(which * len(slots))])

    def may_grow(self, label: int, stored: Tensor) -> bool:
        return bool(stored[label] < stored.max())


class Exemplars(Memory):
    """Up to a quota of each class, in the order picked."""

    def add_herded(self, encoder: Encoder, rows: Rows, quota: int) -> None:
        features = encode(encoder, rows)[0].cpu()  # Each pick would wait for a GPU.
        for members in by_class(rows.labels):
            self.append(rows, members[herd(features[members], quota)])

    def renew(self, encoder: Encoder, rows: Rows, quota: int) -> None:
        """After a task: cut the old classes to the quota, and herd the new ones."""
        self.shrink(quota)
        self.add_herded(encoder, rows, quota)

    def add_random(self, rows: Rows, quota: int, generator: Generator) -> None:
        for members in by_class(rows.labels):
            self.append(rows, members[torch.randperm(len(members), generator=generator)[:quota]])

    def shrink(self, quota: int) -> None:
        """Drop each class's latest picks."""
        if len(self):
            self.keep(torch.cat([members[:quota] for members in by_class(self.labels)]))


def herd(features: Tensor, quota: int) -> Tensor:
    """iCaRL's picks: each brings the mean of those picked closest to the mean of all."""
    unit = F.normalize(features, dim=1)
    mean, total = unit.mean(0), torch.zeros_like(unit[0])
    picks: list[int] = []
    for count in range(1, min(quota, len(unit)) + 1):
        distances = (mean - (total + unit) / count).norm(dim=1)
        distances[picks] = torch.inf
        picks.append(int(distances.argmin()))
        total += unit[picks[-1]]
    return torch.tensor(picks, dtype=torch.int64)


def by_class(labels: Tensor) -> list[Tensor]:
    return [(labels == label).nonzero()[:, 0] for label in labels.unique()]
