"""DELTA's Table 2: five imbalance ratios. Each method is tuned at ratio 0.1."""

from orchestrator import Final, LongTail, Space

ratios = (0.1, 0.005, 0.03, 0.07, 1.0)
streams = [LongTail("cifar100", ratio=ratio, tasks=20) for ratio in ratios]

space = Space(
    method=["scr", "cbrs", "delta"],
    stream=streams[0],
    samples=8,
    final=Final(seeds=range(5), streams=streams),
)
