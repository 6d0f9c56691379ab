"""TaE with one more loss term, which keeps the head's rows equally long, set beside TaE."""

from dataclasses import dataclass

from algos.acting import Later
from algos.config import Weight
from algos.offline.tae import TaE, TaEConfig
from orchestrator import LongTail, Space


@dataclass(frozen=True, kw_only=True)
class EvenTaEConfig(TaEConfig):
    evenness: Later[Weight] = 1.0


class EvenTaE(TaE):
    Config = EvenTaEConfig

    def loss(self, info, weights, batch):
        lengths = self.head.weight.norm(dim=1)
        self.log("new rows", lengths[info.old_classes :])
        uneven = self.config.evenness * lengths.var(correction=0)
        return super().loss(info, weights, batch) | {"uneven": uneven}


space = Space(
    method=["tae", EvenTaE],
    stream=LongTail("digits", ratio=0.1, tasks=2),
    params={"first_epochs": 3, "epochs": 3, "batch_size": 32, "lr": 0.02},
    samples=2,
)
