"""PRS: Partitioning Reservoir Sampling (Kim, Jeong and Kim, 2020), for single labels."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Generator, Tensor

from algos.bases import Replay
from algos.config import OnlineConfig, OnlineRecipe, Range
from algos.parts.memory import ClassAwareReservoir


@dataclass(frozen=True, kw_only=True)
class PRSConfig(OnlineRecipe, OnlineConfig):
    allocation_power: Annotated[float, Range(at_least=-1, at_most=1)] = 0.0
    """A class's target share of the memory is its arrivals to this power: 0 is equal shares."""


class PartitioningReservoir(ClassAwareReservoir):
    def __init__(self, image_size: int, capacity: int, power: float) -> None:
        super().__init__(image_size, capacity)
        self.power = power

    def choose_slot(self, label: int, labels: Tensor, generator: Generator) -> int | None:
        classes, stored = labels.unique(return_counts=True)
        earlier = {one: self.arrivals[one] - (one == label) for one in [*classes.tolist(), label]}
        weights = {one: count**self.power for one, count in earlier.items() if count}
        scale = self.capacity / sum(weights.values())
        admitted = scale * weights[label] / earlier[label] if earlier[label] else 1
        if torch.rand((), generator=generator) >= admitted:
            return None
        excess = stored - scale * torch.tensor([weights[one] for one in classes.tolist()])
        victim = classes[excess.softmax(0).multinomial(1, generator=generator)]
        return int((labels == victim).nonzero()[0])


class PRS(Replay):
    Config = PRSConfig
    config: PRSConfig

    def __init__(self, config: PRSConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.memory = PartitioningReservoir(image_size, config.memory_size, config.allocation_power)
