"""DER's row of TaE's Table 2: three ratios, at ten tasks and 20 exemplars a class.

The paper's Table 1 gives 5 a class at ratio 0.01: add --set memory_per_class=5 for that reading.
"""

from orchestrator import Final, LongTail, Space

streams = [LongTail("cifar100", ratio=ratio, tasks=10) for ratio in (0.1, 0.05, 0.01)]

space = Space(
    method="der",
    stream=streams[0],
    final=Final(best=None, seeds=range(3), streams=streams),
)
