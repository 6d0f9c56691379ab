"""DELTA's row of its Table 1 on CIFAR-100-LT: three memory sizes, at 20 and 10 tasks."""

from ray import tune

from orchestrator import Final, LongTail, Space

streams = [LongTail("cifar100", ratio=0.01, tasks=tasks) for tasks in (20, 10)]

space = Space(
    method="delta",
    stream=streams[0],
    params={"memory_size": tune.grid_search([500, 1000, 2000])},
    final=Final(best=None, seeds=range(5), streams=streams),
)
