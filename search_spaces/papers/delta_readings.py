"""DELTA as printed, with one open point read differently at a time."""

from algos.presets import DELTA_PRINTED
from orchestrator import Final, LongTail, Space

space = Space(
    method="delta",
    stream=LongTail("cifar100", ratio=0.01, tasks=20),
    params=DELTA_PRINTED,
    variants=[
        {},
        {"backbone": "slim_resnet18"},
        {"pairing": 2},
        {"stage1_loss": "contrastive"},
        {"prior": "task"},
        {"readout": "class_mean"},
        {"readout": "lda"},
    ],
    final=Final(best=None),
)
