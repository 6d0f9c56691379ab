"""iCaRL+, our variant and not the paper's method: the modern recipe, with a linear read-out."""

from ray import tune

from algos.presets import MODERN
from orchestrator import Final, LongTail, Space

space = Space(
    method="icarl",
    stream=LongTail("cifar100", ratio=0.01, tasks=10),
    params=MODERN
    | {
        "first_epochs": 120,
        "epochs": 40,
        "cutmix": 0.5,
        "lr": tune.loguniform(0.004, 0.016),
        "distillation": tune.loguniform(1.0, 10.0),
        "feature_distillation": tune.choice([0.0, 5.0]),
        "logit_adjustment": tune.uniform(0.8, 1.5),
        "weight_average": tune.choice([0.0, 0.98]),
    },
    tune_tasks=4,
    final=Final(seeds=range(3)),
)
