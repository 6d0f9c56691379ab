"""DELTA's Table 3 on CIFAR-100-LT: the equalisation loss against cross-entropy."""

from ray import tune

from orchestrator import Final, LongTail, Space

space = Space(
    method="delta",
    stream=LongTail("cifar100", ratio=0.01, tasks=20),
    params={"classification_loss": tune.grid_search(["equalisation", "cross_entropy"])},
    final=Final(best=None, seeds=range(5)),
)
