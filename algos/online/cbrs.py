"""CBRS: Class-Balancing Reservoir Sampling (Chrysakis and Moens, 2020)."""

from dataclasses import dataclass
from typing import Any

from torch import Generator, Tensor

from algos.bases import Replay
from algos.config import OnlineConfig, OnlineRecipe
from algos.data import Batch
from algos.parts.memory import BalancedReservoir


class ClassBalancingReservoir(BalancedReservoir):
    """A class that has once been a largest one in the full memory never grows again."""

    def __init__(self, image_size: int, capacity: int) -> None:
        super().__init__(image_size, capacity)
        self.full: set[int] = set()

    def may_grow(self, label: int, stored: Tensor) -> bool:
        self.full.update((stored == stored.max()).nonzero()[:, 0].tolist())
        return label not in self.full

    def draw(self, count: int, generator: Generator) -> Tensor:
        """Distinct images, each drawn in inverse proportion to its class's stored images."""
        if not (count := min(count, len(self))):
            return super().draw(0, generator)
        return (1 / self.labels.bincount()[self.labels]).multinomial(count, generator=generator)

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() | {"full": sorted(self.full)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.full = set(state["full"])


@dataclass(frozen=True, kw_only=True)
class CBRSConfig(OnlineRecipe, OnlineConfig):
    pass


class CBRS(Replay):
    Config = CBRSConfig

    def __init__(self, config: CBRSConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.memory = ClassBalancingReservoir(image_size, config.memory_size)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """The more classes have been seen, the less the stream batch counts."""
        terms, classes = self.separate_cross_entropies(batch), self.info.classes
        shares = {"stream": 1 / classes, "replay": 1 - 1 / classes}
        return {name: shares[name] * term for name, term in terms.items()}
