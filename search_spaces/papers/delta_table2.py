"""DELTA's column of its Table 2: five imbalance ratios."""

from orchestrator import Final, LongTail, Space

ratios = (0.005, 0.03, 0.07, 0.1, 1.0)
streams = [LongTail("cifar100", ratio=ratio, tasks=20) for ratio in ratios]

space = Space(
    method="delta",
    stream=streams[0],
    final=Final(best=None, seeds=range(5), streams=streams),
)
