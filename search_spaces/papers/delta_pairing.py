"""DELTA's Figure 4: exemplars per stream image, on a long-tailed and a balanced stream."""

from ray import tune

from orchestrator import Final, LongTail, Space

streams = [LongTail("cifar100", ratio=ratio, tasks=20) for ratio in (0.01, 1.0)]

space = Space(
    method="delta",
    stream=streams[0],
    params={"pairing": tune.grid_search([1, 2, 5, 10, 15])},
    final=Final(best=None, seeds=range(5), streams=streams),
)
