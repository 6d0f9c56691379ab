"""What the method adds to our recipe: three methods and the upper bound, at 15 epochs a task."""

from algos.presets import MODERN
from orchestrator import Final, LongTail, Space

space = Space(
    method=[
        ("tae", {"reweight": False}),
        ("icarl", {"distillation": 4.0}),
        "dgr",
        ("joint", {"epochs": 5}),
    ],
    stream=LongTail("cifar100", ratio=0.01, tasks=10),
    params=MODERN | {"first_epochs": 15, "epochs": 15},
    final=Final(best=None),
)
