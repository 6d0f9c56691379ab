"""DELTA+, our variant and not the paper's method, at the paper's replay budget.

It keeps one pass, batch 16 and 2,000 stored images. Add --set pairing=3 for a larger budget.
"""

from ray import tune

from algos.presets import DELTA_PLUS
from orchestrator import Final, LongTail, Space

space = Space(
    method="delta",
    stream=LongTail("cifar100", ratio=0.01, tasks=20),
    params=DELTA_PLUS
    | {"lr": tune.grid_search([3e-3, 8e-3]), "view": tune.grid_search(["scr", "light"])},
    final=Final(seeds=range(5)),
)
