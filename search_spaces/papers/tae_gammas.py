"""TaE's Figure 9: a grid of γ2 and γ3. The paper's text gives no values, so these are ours."""

from ray import tune

from orchestrator import Final, LongTail, Space

space = Space(
    method="tae",
    stream=LongTail("cifar100", ratio=0.1, tasks=10),
    params={name: tune.grid_search([0.1, 0.5, 1.0]) for name in ("gamma2", "gamma3")},
    final=Final(best=None),
)
