"""RanPAC on shuffled CIFAR-100-LT: one λ for all tasks, chosen on validation."""

from ray import tune

from orchestrator import LongTail, Space

space = Space(
    method="ranpac",
    stream=LongTail("cifar100", ratio=0.01, tasks=10),
    params={"penalty": tune.loguniform(1e2, 1e8)},
)
