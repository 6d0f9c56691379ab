"""TaE's Figures 6 and 7: the fraction of parameters that each task trains."""

from ray import tune

from orchestrator import Final, LongTail, Space

space = Space(
    method="tae",
    stream=LongTail("cifar100", ratio=0.1, tasks=10),
    params={"p": tune.grid_search([0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0])},
    final=Final(best=None),
)
