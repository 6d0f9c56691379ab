"""Experience replay (Chaudhry et al., 2019): a reservoir, replayed uniformly."""

from dataclasses import dataclass

from torch import Tensor

from algos.bases import Replay
from algos.config import OnlineConfig, OnlineRecipe
from algos.data import Batch
from algos.parts.memory import Reservoir


@dataclass(frozen=True, kw_only=True)
class ERConfig(OnlineRecipe, OnlineConfig):
    pass


class ER(Replay):
    Config = ERConfig

    def __init__(self, config: ERConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.memory = Reservoir(image_size, config.memory_size)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return self.separate_cross_entropies(batch)
