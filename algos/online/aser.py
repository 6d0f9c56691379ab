"""ASER: Adversarial Shapley Value Experience Replay (Shim, Mai, Jeong, Sanner, Kim, Jang, 2021)."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Generator, Tensor

from algos.bases import Replay
from algos.config import OnlineConfig, OnlineRecipe, Range
from algos.data import Batch, Rows
from algos.parts.backbones import frozen
from algos.parts.memory import Memory, by_class


@dataclass(frozen=True, kw_only=True)
class ASERConfig(OnlineRecipe, OnlineConfig):
    neighbours: Annotated[int, Range(at_least=1, at_most=1000)] = 3
    """K of the nearest-neighbour Shapley value."""
    drawn_per_class: Annotated[int, Range(at_least=1, at_most=1000)] = 2
    """Stored images of each class in a balanced draw."""


class ASER(Replay):
    Config = ASERConfig
    config: ASERConfig

    def __init__(self, config: ASERConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.memory = Memory(image_size)

    def retrieve(self, stream: Batch, generator: Generator) -> Batch:
        """Replay what stands for the memory well and interferes with the stream batch."""
        config, memory = self.config, self.memory
        if memory.offered <= config.memory_size or not len(memory):
            return stream + memory.sample(config.replay_size, generator)
        slots, others = self.balanced_draws(generator)
        candidates, cooperative = memory.fetch(slots), memory.fetch(others)
        values = self.values(cooperative + stream, candidates)
        helps = values[: len(others)].sum(0) / max(1, len(others))
        scores = helps - values[len(others) :].mean(0)
        best = scores.argsort(descending=True, stable=True)[: config.replay_size]
        return stream + memory.fetch(slots[best])

    def store(self, rows: Rows, indices: Tensor, generator: Generator) -> None:
        """Of the stream batch and some stored images, drop those worth least to the memory."""
        memory, room = self.memory, self.config.memory_size - len(self.memory)
        memory.offered += len(indices)
        memory.append(rows, indices[:room])
        indices = indices[room:]
        if not len(indices) or not len(memory):
            return
        judges, _ = self.balanced_draws(generator)
        shares = memory.labels.bincount(minlength=self.info.classes) / len(memory)
        rare = (
            shares[rows.labels[indices]] < torch.rand((), generator=generator) / self.info.classes
        )
        slots = torch.randperm(len(memory), generator=generator)
        slots = slots[~torch.isin(slots, judges)][: self.config.drawn_per_class * self.info.classes]
        evaluation = memory.fetch(judges) + rows.fetch(indices[rare])
        values = self.values(evaluation, memory.fetch(slots) + rows.fetch(indices)).sum(0)
        dropped = torch.zeros(len(values), dtype=torch.bool)
        dropped[values.argsort(stable=True)[: len(indices)]] = True
        memory.overwrite(slots[dropped[: len(slots)]], rows, indices[~dropped[len(slots) :]])

    def balanced_draws(self, generator: Generator) -> tuple[Tensor, Tensor]:
        """The slots of two draws that share no image."""
        count = self.config.drawn_per_class
        order = torch.randperm(len(self.memory), generator=generator)
        classes = [order[places] for places in by_class(self.memory.labels[order])]
        first = torch.cat([slots[:count] for slots in classes])
        return first, torch.cat([slots[count : 2 * count] for slots in classes])

    def values(self, evaluation: Batch, candidates: Batch) -> Tensor:
        with frozen(self.network):
            features = self.network.backbone((evaluation + candidates).images).cpu()
        matches = (evaluation.labels[:, None] == candidates.labels).cpu()
        ours, theirs = features.split([len(evaluation), len(candidates)])
        return shapley_values(ours, theirs, matches, self.config.neighbours)


def shapley_values(evaluation: Tensor, candidates: Tensor, matches: Tensor, k: int) -> Tensor:
    """What each candidate (column) is worth to the k-NN vote on each evaluation image (row)."""
    order = torch.cdist(evaluation, candidates).argsort(dim=1, stable=True)
    hits, ranks = matches.float().gather(1, order), torch.arange(1, len(candidates) + 1)
    gains = (hits[:, :-1] - hits[:, 1:]) * ranks[:-1].clamp(max=k) / (k * ranks[:-1])
    by_rank = torch.cat([gains, hits[:, -1:] / len(candidates)], 1).flip(1).cumsum(1).flip(1)
    return torch.empty_like(by_rank).scatter_(1, order, by_rank)
