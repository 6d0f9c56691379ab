"""Asynchronous successive halving, counted in tasks. Its rungs are the trials' own records."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from orchestrator.search.space import Asha
from orchestrator.store.record import Record

UNSOUND = ("diverged", "failed")
"""Such a trial cannot win, so its scores displace no other."""


def rungs(asha: Asha, tasks: int) -> list[int]:
    found, rung = [], asha.first_rung
    while rung < tasks:
        found.append(rung)
        rung *= asha.reduction
    return found


def should_prune(asha: Asha, metric: str, record: Record, others: Iterable[Record]) -> bool:
    done = len(record.accuracies)
    if done not in rungs(asha, record.tasks):
        return False
    rivals = [
        other.score(metric, done)
        for other in others
        if len(other.accuracies) >= done and other.status not in UNSOUND
    ]
    return _is_behind(asha, sum(score > record.score(metric) for score in rivals), len(rivals) + 1)


def review(asha: Asha, metric: str, records: Sequence[Record]) -> Iterator[tuple[Record, str]]:
    """Each pruned trial, and whether its verdict is `void`, still `open` to that, or `settled`.

    The records are in the order drawn. A verdict also stands if the sound trials drawn earlier
    justify it, so that a relaunch undoes none that an unbroken sweep would keep.
    """
    for rung in sorted({len(one.accuracies) for one in records if one.status == "pruned"}):
        reached = [one for one in records if len(one.accuracies) >= rung]
        scores = np.array([one.score(metric, rung) for one in reached])
        sound = np.array([one.status not in UNSOUND for one in reached])
        running = np.array([one.status == "running" for one in reached])
        for index, record in enumerate(reached):
            if record.status != "pruned" or len(record.accuracies) != rung:
                continue
            ahead = scores > scores[index]
            displaced = (ahead & ~sound).any() or not ahead.any()
            if displaced and not any(
                _is_behind(asha, (ahead & sound)[:among].sum(), sound[:among].sum())
                for among in (index + 1, len(reached))
            ):
                yield record, "void"
            else:
                yield record, "open" if (ahead & running).any() else "settled"


def _is_behind(asha: Asha, ahead: int, field: int) -> bool:
    return ahead >= math.ceil(field / asha.reduction)
