"""iCaRL+, our variant and not the paper's method, in about ten minutes of one core."""

from algos.presets import MODERN
from orchestrator import LongTail, Space

space = Space(
    method="icarl",
    stream=LongTail("cifar100", ratio=0.01, tasks=10),
    params=MODERN | {"first_epochs": 60, "epochs": 15, "distillation": 4.0},
    variants=[
        {},
        {"distillation": 10.0},
        {"view": "strong"},
        {"distillation": 2.0},
        {"distillation": 2.0, "input_size": 24},
        {"distillation": 2.0, "batch_size": 32, "first_epochs": 40, "epochs": 10},
    ],
    tune_tasks=4,
)
