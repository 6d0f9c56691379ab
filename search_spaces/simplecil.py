"""SimpleCIL on shuffled CIFAR-100-LT. It has nothing to tune."""

from orchestrator import Final, LongTail, Space

space = Space(
    method="simplecil",
    stream=LongTail("cifar100", ratio=0.01, tasks=10),
    final=Final(best=None),
)
