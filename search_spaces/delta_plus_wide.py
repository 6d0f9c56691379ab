"""DELTA+, our variant, at the authors' replay. The winner has a full-width ResNet-18."""

from algos.presets import DELTA_PLUS
from orchestrator import Final, LongTail, Space

space = Space(
    method="delta",
    stream=LongTail("cifar100", ratio=0.01, tasks=20),
    params=DELTA_PLUS | {"pairing": 2},
    variants=[{}, {"backbone": "resnet18"}, {"filter_decay": 0.2}, {"lr": 0.016}, {"pairing": 10}],
    final=Final(seeds=range(3)),
)
