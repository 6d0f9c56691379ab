"""What each trial reserves, and how many trials fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.errors import BadInput

DEFAULT_GPU_SHARE = 0.25
# Processes take turns on a GPU, so ever more of them finish no sooner.
MOST_PER_GPU = 8
HEADROOM = 1.25


@dataclass(frozen=True)
class Share:
    cpus: int
    gpus: float

    def __str__(self) -> str:
        cores = f"{self.cpus} CPU core{'s' * (self.cpus > 1)}"
        return f"{self.gpus:.3g} GPU and {cores}" if self.gpus else cores

    def doubled(self) -> "Share":
        return replace(self, gpus=_one_in(max(1, _per_gpu(self.gpus) // 2)))

    def fitting(self, memory_share: float) -> "Share":
        count = min(MOST_PER_GPU, _per_gpu(HEADROOM * memory_share))
        return replace(self, gpus=_one_in(max(1, count)))


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float
    count: int = 1

    def slots(self, share: Share) -> int:
        by_gpu = int(self.gpus) * _per_gpu(share.gpus) if share.gpus else math.inf
        return self.count * int(min(self.cpus // share.cpus, by_gpu))

    def __str__(self) -> str:
        return f"{self.cpus:g} CPUs and {self.gpus:g} GPUs"


def slots(share: Share, nodes: Sequence[Node]) -> int:
    return sum(node.slots(share) for node in nodes)


def choose_share(
    cpus: int, gpus: float | str | None, nodes: Sequence[Node], own_ray: bool
) -> Share:
    """Only a Ray of our own falls back to the CPU: a cluster's GPUs may merely be late."""
    has_gpu = any(node.gpus for node in nodes)
    if gpus is None:
        gpus = DEFAULT_GPU_SHARE * has_gpu
    elif isinstance(gpus, str):
        gpus = DEFAULT_GPU_SHARE
    # Ray counts in ten-thousandths. Rounding down lets six trials at 1/6 fit.
    share = Share(cpus, 0 if own_ray and not has_gpu else math.floor(gpus * 1e4 + 1e-6) / 1e4)
    if not slots(share, nodes):
        kinds = "; ".join(sorted({str(node) for node in nodes}))
        where = (
            "this machine has" if own_ray else "the cluster's nodes, running or launchable, have"
        )
        advice = " To train on CPUs, pass --gpus-per-trial 0." * (share.gpus > 0 and not has_gpu)
        raise BadInput(f"A trial needs {share} on one node, but {where} {kinds}.{advice}")
    return share


def offers(share: Share, running: Sequence[Node], launchable: Sequence[Node]) -> int:
    """Trials to offer a cluster at once. Those that wait for a node make an autoscaler act."""
    # If no node types are known, one waiting trial has a hidden autoscaler add a node at a time.
    return max(1, slots(share, running) + (not launchable), slots(share, launchable))


def spread(share: Share, trials: int, idle_gpus: int) -> Share:
    """Ray fills one GPU before it touches the next. A larger share makes it use the idle ones."""
    if not share.gpus or not idle_gpus:
        return share
    return replace(share, gpus=max(share.gpus, _one_in(math.ceil(trials / idle_gpus))))


def _per_gpu(fraction: float) -> int:
    return math.floor(1 / fraction + 1e-9)


def _one_in(count: int) -> float:
    return (10_000 // count) / 10_000
