"""Which rows each step gets, and how they are augmented."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Generator, Tensor

from algos.data import Batch, Rows
from algos.parts.augment import to_float
from algos.parts.views import BUILT_IN_VIEWS, CUTMIX_DRAWS, cutmix, find_view
from algos.randomness import Random


class Augmentation:
    """In two halves: `draw` on the host, and `apply` to a batch that has those draws as `extra`."""

    def __init__(self, view: str, cutmix: float = 0.0) -> None:
        self._view, self._cutmix = find_view(view), cutmix
        self.capturable = view in BUILT_IN_VIEWS

    def draw(self, count: int, generator: Generator) -> dict[str, Tensor]:
        draws = {"view": self._view.draw(count, generator)}
        if self._cutmix:
            draws["cutmix"] = torch.rand(count, CUTMIX_DRAWS, generator=generator)
        return draws

    def apply(self, batch: Batch) -> Batch:
        extra = dict(batch.extra)
        batch = Batch(self._view.apply(batch.images, extra.pop("view")), batch.labels, extra)
        return cutmix(batch, self._cutmix, extra.pop("cutmix")) if self._cutmix else batch

    def both(self, batch: Batch) -> Batch:
        """The images as they are, and then their views."""
        return Batch(to_float(batch.images), batch.labels) + self.apply(batch)


class OnePass:
    """The rows in stream order, each once."""

    def __init__(self, rows: Rows, batch_size: int) -> None:
        self.rows, self.batch_size = rows, batch_size
        self.steps = math.ceil(len(rows) / batch_size)

    def indices(self, step: int) -> Tensor:
        start = step * self.batch_size
        return torch.arange(start, min(start + self.batch_size, len(self.rows)))


class Epochs:
    """Augmented batches, in a new order each epoch."""

    def __init__(
        self, rows: Rows, batch_size: int, epochs: int, augmentation: Augmentation | None = None
    ) -> None:
        self.rows, self.augmentation = rows, augmentation or Augmentation("light")
        self._pass = OnePass(rows, batch_size)
        self._epochs = epochs
        self.steps = epochs * self._pass.steps
        self._ordered_epoch, self._order = -1, torch.empty(0)

    def feed(self, step: int, random: Random) -> Batch:
        return self.augmentation.apply(self.pick(step, random))

    def pick(self, step: int, random: Random) -> Batch:
        """The host's half of `feed`."""
        epoch, step_in_epoch = divmod(step, self._pass.steps)
        if epoch != self._ordered_epoch:
            self._order = self.order(self.rows, random("order", epoch))
            self._ordered_epoch = epoch
        indices = self._order[self._pass.indices(step_in_epoch)]
        draws = self.augmentation.draw(len(indices), random("augment", step))
        return self.rows.fetch(indices, **draws)

    def order(self, rows: Rows, generator: Generator) -> Tensor:
        return torch.randperm(len(rows), generator=generator)

    def epoch(self, step: int) -> int:
        return step // self._pass.steps

    def cosine(self, lr: float) -> Callable[[int], float]:
        return lambda step: lr * (1 + math.cos(math.pi * self.epoch(step) / self._epochs)) / 2

    def linear(self, lr: float) -> Callable[[int], float]:
        return lambda step: lr * (1 - step / self.steps)

    def tenfold_drops(self, lr: float, at: Sequence[float], of: int) -> Callable[[int], float]:
        """A rate that drops at the epochs `at` of a schedule `of` epochs long, scaled to ours."""

        def rate(step: int) -> float:
            reached = self.epoch(step) * of / self._epochs
            return lr * 0.1 ** sum(reached >= milestone for milestone in at)

        return rate
