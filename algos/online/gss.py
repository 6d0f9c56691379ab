"""GSS-greedy: Gradient Based Sample Selection (Aljundi, Lin, Goujaud and Bengio, 2019)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from algos.bases import Replay
from algos.config import BatchSize, OnlineConfig, OnlineRecipe, Range
from algos.data import Batch, Rows
from algos.parts.memory import Memory
from algos.parts.tensors import gradients

FIRST_SCORE = 0.1


@dataclass(frozen=True, kw_only=True)
class GSSConfig(OnlineRecipe, OnlineConfig):
    compared_batches: Annotated[int, Range(at_least=1, at_most=1000)] = 10
    """Memory batches whose gradients a new image's is compared with."""
    compared_size: BatchSize = 10
    """Images in each of them."""


class ScoredMemory(Memory):
    """A score is the largest cosine between an image's gradient and the memory's, on arrival."""

    def __init__(self, image_size: int) -> None:
        super().__init__(image_size)
        self.scores = torch.empty(0)

    def add(self, rows: Rows, indices: Tensor, scores: Tensor) -> None:
        self.append(rows, indices)
        self.scores = torch.cat([self.scores, scores])

    def contest(self, rows: Rows, indices: Tensor, scores: Tensor, generator: Generator) -> None:
        """Each newcomer draws a victim, the more redundant the likelier, and may replace it."""
        # The small addend makes the draw uniform once the positive weights have run out.
        weights = (self.scores - self.scores.min()).double() + 1e-12
        victims = weights.multinomial(min(len(indices), len(self)), generator=generator)
        indices, ours, theirs = (
            indices[: len(victims)],
            scores[: len(victims)],
            self.scores[victims],
        )
        wins = torch.rand(len(victims), generator=generator) < (theirs + 1) / (theirs + ours + 2)
        self.overwrite(victims[wins], rows, indices[wins])
        self.scores[victims[wins]] = ours[wins]

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() | {"scores": self.scores.clone()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.scores = state["scores"].clone()


class GSS(Replay):
    Config = GSSConfig
    config: GSSConfig
    memory: ScoredMemory

    def __init__(self, config: GSSConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.memory = ScoredMemory(image_size)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return self.separate_cross_entropies(batch)

    def store(self, rows: Rows, indices: Tensor, generator: Generator) -> None:
        config, memory = self.config, self.memory
        room = config.memory_size - len(memory)
        if not len(memory):
            memory.add(rows, indices[:room], torch.full(indices[:room].shape, FIRST_SCORE))
            return
        self.network.eval()
        size = min(config.compared_size, len(memory))
        count = min(config.compared_batches, len(memory) // size)
        batches = torch.randperm(len(memory), generator=generator)[: count * size].split(size)
        stored = torch.stack([self.direction(memory.fetch(slots)) for slots in batches])

        def scores(groups: Sequence[Tensor]) -> Tensor:
            directions = torch.stack([self.direction(rows.fetch(group)) for group in groups])
            return largest_cosines(directions, stored).cpu()

        if room:
            memory.add(rows, indices[:room], scores(indices[:room].split(1)))
        elif scores([indices]) < 0:
            memory.contest(rows, indices, scores(indices.split(1)), generator)
        self.network.train()

    def direction(self, batch: Batch) -> Tensor:
        parts = gradients(self.direction_loss(batch), [*self.network.parameters()])
        return torch.cat([part.flatten() for part in parts])

    def direction_loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.network(batch.images), batch.labels)


def largest_cosines(directions: Tensor, stored: Tensor) -> Tensor:
    return (F.normalize(directions) @ F.normalize(stored).T).amax(1)
