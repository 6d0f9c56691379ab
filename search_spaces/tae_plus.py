"""TaE+, our variant and not the paper's method: the modern recipe, at 15 epochs a task."""

from ray import tune

from algos.presets import MODERN
from orchestrator import LongTail, Space

space = Space(
    method="tae",
    stream=LongTail("cifar100", ratio=0.01, tasks=10),
    params=MODERN
    | {
        "first_epochs": 15,
        "epochs": 15,
        "reweight": False,  # The logit adjustment does that job.
        "lr": tune.loguniform(0.004, 0.016),
        "gamma2": tune.loguniform(0.05, 2.0),
        "gamma3": tune.loguniform(0.05, 2.0),
    },
    samples=8,
    tune_tasks=4,
)
