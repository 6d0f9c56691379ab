"""DELTA as its paper's text describes it, which is not how its authors' code runs."""

from algos.presets import DELTA_PRINTED
from orchestrator import Final, LongTail, Space

space = Space(
    method="delta",
    stream=LongTail("cifar100", ratio=0.01, tasks=20),
    params=DELTA_PRINTED,
    final=Final(best=None, seeds=range(5)),
)
