"""Shipped searches, cut down to minutes a trial. $SHORTENED names one."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

from algos.offline.tae import TaE, TaEConfig
from algos.parts.backbones import ResNet, register_backbone
from orchestrator import LongTail
from search_spaces import delta, tae

HALF = """
apple, aquarium_fish, baby, bear, beaver, bed, bee, beetle, bicycle, bottle, bowl, boy, bridge,
bus, butterfly, camel, can, castle, caterpillar, cattle, chair, chimpanzee, clock, cloud,
cockroach, couch, crab, crocodile, cup, dinosaur, dolphin, elephant, flatfish, forest, fox, girl,
hamster, house, kangaroo, keyboard, lamp, lawn_mower, leopard, lion, lizard, lobster, man,
maple_tree, motorcycle, mountain
"""


@register_backbone
def resnet8(image_size: int) -> ResNet:
    return ResNet((16, 32, 64), depth=1, project=False, large_stem=False)


@dataclass(frozen=True, kw_only=True)
class UnsharedConfig(TaEConfig):
    def acts_from(self) -> Mapping[str, int]:
        return {}


class UnsharedTaE(TaE):
    Config = UnsharedConfig


SHORT_TAE = replace(
    tae.space,
    stream=LongTail("cifar100", ratio=0.1, tasks=10, head=100, image_size=16, classes=HALF),
    params={**tae.space.params, "backbone": "resnet8", "batch_size": 32, "lr": 0.05}
    | {"first_epochs": 12, "epochs": 10, "memory_per_class": 5},
)
SHORT_DELTA = replace(
    delta.space,
    stream=LongTail("cifar100", ratio=0.01, tasks=20, head=150, image_size=16),
    params={**delta.space.params, "backbone": "resnet8", "memory_size": 600},
)
space = {
    "tae": SHORT_TAE,
    "tae-plain": replace(SHORT_TAE, method=UnsharedTaE, prune=None),
    "delta": SHORT_DELTA,
    "delta-plain": replace(SHORT_DELTA, prune=None),
}[os.environ["SHORTENED"]]
