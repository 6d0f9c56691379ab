"""The upper bound on shuffled CIFAR-100-LT, in the setting of TaE's Table 2."""

from ray import tune

from orchestrator import LongTail, Space

space = Space(
    method="joint",
    stream=LongTail("cifar100", ratio=0.1, tasks=10),
    params={
        "lr": tune.loguniform(0.01, 0.3),
        "weight_decay": tune.loguniform(5e-5, 5e-3),
    },
)
