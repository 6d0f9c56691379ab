"""AIR on shuffled CIFAR-100-LT."""

from ray import tune

from orchestrator import LongTail, Space

space = Space(
    method="air",
    stream=LongTail("cifar100", ratio=0.01, tasks=10),
    params={"gamma": tune.loguniform(1e-2, 1e3)},
)
