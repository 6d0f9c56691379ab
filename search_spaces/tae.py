"""TaE on shuffled CIFAR-100-LT: ten tasks, tail-to-head ratio 0.1."""

from ray import tune

from orchestrator import Asha, LongTail, Space

space = Space(
    method="tae",
    stream=LongTail("cifar100", ratio=0.1, tasks=10),
    params={
        "gamma1": 1.0,  # As in the paper. Give it a domain to search it too.
        "gamma2": tune.loguniform(0.05, 2.0),
        "gamma3": tune.loguniform(0.05, 2.0),
        "beta": tune.choice([0.9, 0.97, 0.99, 0.999]),
        "p": tune.choice([0.05, 0.1, 0.2, 0.3]),
    },
    samples=16,
    prune=Asha(first_rung=2, reduction=4, wait=True),  # See docs/measurements.md.
    gpus_per_trial=0.25,
)
