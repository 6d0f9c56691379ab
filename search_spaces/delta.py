"""DELTA on shuffled CIFAR-100-LT: twenty tasks, tail-to-head ratio 0.01, 2,000 stored images."""

from ray import tune

from orchestrator import Asha, LongTail, Space

space = Space(
    method="delta",
    stream=LongTail("cifar100", ratio=0.01, tasks=20),
    params={
        "temperature": tune.loguniform(0.03, 0.5),
        "pairing": tune.choice([1, 2, 5, 10]),
    },
    samples=16,
    # More replay gets ahead sooner. See docs/measurements.md.
    prune=Asha(first_rung=2, reduction=8, within=["pairing"], wait=True),
    gpus_per_trial=0.25,
)
