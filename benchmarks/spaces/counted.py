"""DELTA and TaE on the digits, leaving a line in $SOAK_STEPS for every step that they take."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ray import tune

from algos.data import Batch
from algos.learner import Do, Fit, Task
from algos.offline.tae import TaE
from algos.online.delta import Delta
from algos.randomness import Random
from orchestrator import Asha, LongTail, Space


def counted(phases: Sequence[Do | Fit]) -> list[Do | Fit]:
    def feed(fit: Fit, step: int, random: Random) -> Batch:
        with open(os.environ["SOAK_STEPS"], "a") as file:
            print(os.getpid(), file=file)
        return fit.feed(step, random)

    return [
        replace(one, feed=partial(feed, one)) if isinstance(one, Fit) else one for one in phases
    ]


class CountedDelta(Delta):
    def phases(self, task: Task) -> Sequence[Do | Fit]:
        return counted(super().phases(task))


class CountedTaE(TaE):
    def phases(self, task: Task) -> Sequence[Do | Fit]:
        return counted(super().phases(task))


STREAM = LongTail("digits", ratio=0.3, tasks=5)
METHODS = {
    "delta": Space(
        method=CountedDelta,
        stream=STREAM,
        params={"temperature": tune.loguniform(0.05, 0.5), "memory_size": 100, "batch_size": 8},
    ),
    "tae": Space(
        method=CountedTaE,
        stream=STREAM,
        params={"gamma2": tune.loguniform(0.05, 2), "lr": 0.02, "batch_size": 32}
        | {"first_epochs": 3, "epochs": 2},
    ),
}
method, search = os.environ["SOAK_SWEEP"].split("-")
space = replace(METHODS[method], samples=8, gpus_per_trial=0, max_concurrent=2)
if search == "adaptive":
    space = replace(space, search="tpe", prune=Asha(reduction=2), max_concurrent=1)
elif method == "tae":
    space = replace(space, prune=Asha(reduction=2, wait=True))
