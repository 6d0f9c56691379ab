"""DER++ on shuffled CIFAR-100-LT, in the setting of DELTA's Table 1."""

from ray import tune

from orchestrator import LongTail, Space

space = Space(
    method="derpp",
    stream=LongTail("cifar100", ratio=0.01, tasks=20),
    params={
        "lr": tune.loguniform(0.003, 0.1),
        "alpha": tune.loguniform(0.05, 1.0),
        "beta": tune.loguniform(0.3, 2.0),
    },
)
