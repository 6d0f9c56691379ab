"""iCaRL+, our variant and not the paper's method: the modern recipe, with a linear read-out."""

from algos.presets import MODERN
from orchestrator import Final, LongTail, Space

space = Space(
    method="icarl",
    stream=LongTail("cifar100", ratio=0.01, tasks=10),
    params=MODERN | {"first_epochs": 120, "epochs": 40, "cutmix": 0.5, "distillation": 4.0},
    variants=[
        {},
        {"feature_distillation": 5.0},
        {"lr": 0.016},
        {"distillation": 2.0, "batch_size": 32},
    ],
    tune_tasks=4,
    final=Final(seeds=range(3)),
)
