"""TaE's curves in its Figure 4: 5, 10 and 20 tasks at ratio 0.1."""

from orchestrator import Final, LongTail, Space

streams = [LongTail("cifar100", ratio=0.1, tasks=tasks) for tasks in (5, 10, 20)]

space = Space(
    method="tae",
    stream=streams[0],
    final=Final(best=None, seeds=range(3), streams=streams),
)
