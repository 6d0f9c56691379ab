"""iCaRL+, our variant and not the paper's method, in under ten minutes of one core a run."""

from algos.presets import MODERN
from orchestrator import LongTail, Space

space = Space(
    method="icarl",
    stream=LongTail("cifar100", ratio=0.01, tasks=10),
    params=MODERN | {"first_epochs": 40, "epochs": 8, "batch_size": 32, "distillation": 2.0},
    variants=[
        {},
        {"distillation": 1.0},
        {"lr": 0.004},
        {"filter_decay": 0.3},
        {"weight_average": 0.99},
        {"logit_adjustment": 0.8},
        {"logit_adjustment": 1.4},
        {"label_smoothing": 0.0},
        {"label_smoothing": 0.3},
    ],
    tune_tasks=4,
)
