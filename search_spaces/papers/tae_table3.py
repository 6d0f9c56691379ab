"""TaE's Table 3: re-weighting and the centroid losses, added in turn."""

from orchestrator import Final, LongTail, Space

space = Space(
    method="tae",
    stream=LongTail("cifar100", ratio=0.1, tasks=10),
    variants=[{"reweight": False, "centroids": False}, {"centroids": False}, {}],
    final=Final(best=None, seeds=range(3)),
)
