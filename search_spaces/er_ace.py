"""ER-ACE on shuffled CIFAR-100-LT, in the setting of DELTA's Table 1."""

from ray import tune

from orchestrator import LongTail, Space

space = Space(
    method="er_ace",
    stream=LongTail("cifar100", ratio=0.01, tasks=20),
    params={
        "lr": tune.loguniform(0.01, 0.3),
        "view": tune.choice(["none", "crop"]),
    },
)
