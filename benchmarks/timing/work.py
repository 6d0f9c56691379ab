"""The work that is timed, and how much of it a whole run holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from algos.offline.tae import TaEConfig
from algos.online.delta import DeltaConfig

CLASSES, SIDE, TEST_PER_CLASS = 100, 32, 100
TASKS = {"tae": 10, "delta": 20}
BATCH = {"tae": 128, "delta": 16}
# Time does not depend on the pixels, so they are random. The counts are CIFAR-100-LT's.
COUNTS = [
    int(500 * 0.01 ** (label / (CLASSES - 1)))
    for label in np.random.RandomState(1993).permutation(CLASSES)
]
EXEMPLARS_TIMED = 1

Kind = Literal["warm-up", "step", "select", "centroids", "herd", "evaluate"]
Piece = tuple[int, Kind, int]
"""Work just done: its task, its kind, and how many steps or images it held."""
Pieces = Iterator[Piece]
Images = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Plan:
    """In each task: `warm_up` steps, then `samples` blocks of `block` steps, and the actions."""

    method: str
    device: str
    samples: int
    warm_up: int
    block: int
    scored: int
    """Images in one sample of evaluation."""
    tasks: int
    depth: int = 5
    """Blocks in each of the ResNet's three stages."""
    batch: int = BATCH["tae"]
    exemplars: int = EXEMPLARS_TIMED

    @property
    def steps(self) -> int:
        return self.warm_up + self.samples * self.block

    @property
    def classes_a_task(self) -> int:
        return CLASSES // TASKS[self.method]

    def steps_on(self, task: int, images: int) -> int:
        return self.steps

    def blocks(self) -> list[tuple[Kind, int]]:
        sample: tuple[Kind, int] = ("step", self.block)
        return [("warm-up", self.warm_up), *[sample] * self.samples]

    def training_images(self, task: int) -> Images:
        """So many that every batch is whole."""
        if self.method == "delta":
            return self._images(task, self.steps * BATCH["delta"])
        whole = BATCH["tae"] * (1 if self.device == "cpu" else 8)
        return self._images(task, whole - EXEMPLARS_TIMED * task * self.classes_a_task)

    def test_images(self, task: int = 0) -> Images:
        return self._images(0, self.scored)

    def _images(self, task: int, count: int) -> Images:
        pixels = np.random.RandomState(task).randint(0, 256, (count, SIDE, SIDE, 3), np.uint8)
        return pixels, task * self.classes_a_task + np.arange(count) % self.classes_a_task


def whole_run(method: str) -> list[dict[Kind, int]]:
    """By task, the steps and images of a full-length run with the default settings."""
    counts = np.reshape(COUNTS, (TASKS[method], -1))
    config = TaEConfig() if method == "tae" else DeltaConfig()
    run = []
    for task, steps in enumerate(config.planned_steps(counts.tolist())):
        work: dict[Kind, int] = {
            "step": steps,
            "evaluate": counts[: task + 1].size * TEST_PER_CLASS,
        }
        if method == "tae":
            work["herd"] = new = int(counts[task].sum())
            if task:
                work["select"] = new
                work["centroids"] = new + int(counts[:task].clip(max=20).sum())
        run.append(work)
    return run
