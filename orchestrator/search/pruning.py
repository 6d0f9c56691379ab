"""Asynchronous successive halving, counted in tasks. Its rungs are the trials' own records."""

import bisect
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from orchestrator.search.space import Asha, Settings
from orchestrator.store.metrics import measure, merit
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
        _standing(other, metric, done)
        for other in others
        if len(other.accuracies) >= done
        and other.status not in UNSOUND
        and league(asha, other.config) == league(asha, record.config)
    ]
    ours = _standing(record, metric, done)
    return _is_behind(asha, sum(score > ours for score in rivals), len(rivals) + 1)


def league(asha: Asha, settings: Settings) -> Hashable:
    return tuple(settings[name] for name in asha.within)


def tasks_reached(
    asha: Asha, curves: Sequence[Sequence[float]], leagues: Sequence[Hashable]
) -> list[int]:
    """How far trials with these scores after each task would come, one at a time in this order."""
    seen: dict[tuple[Hashable, int], list[float]] = {}
    reached = []
    for curve, among in zip(curves, leagues, strict=True):
        for task in [*rungs(asha, len(curve)), len(curve)]:
            bisect.insort(field := seen.setdefault((among, task), []), curve[task - 1])
            if _is_behind(asha, len(field) - bisect.bisect(field, curve[task - 1]), len(field)):
                break
        reached.append(task)
    return reached


def review(asha: Asha, metric: str, records: Sequence[Record]) -> Iterator[tuple[Record, str]]:
    """Each pruned trial, and whether its verdict is `void`, still `open` to that, or `settled`.

    The records are in the order drawn. A verdict also stands if the sound trials drawn earlier
    justify it, so that a relaunch undoes none that an unbroken sweep would keep.
    """
    pruned = [one for one in records if one.status == "pruned"]
    for rung, among in dict.fromkeys((len(o.accuracies), league(asha, o.config)) for o in pruned):
        rivals = (one for one in records if league(asha, one.config) == among)
        reached = [one for one in rivals if len(one.accuracies) >= rung]
        scores = np.array([_standing(one, metric, rung) for one in reached])
        sound = np.array([one.status not in UNSOUND for one in reached])
        running = np.array([one.status == "running" for one in reached])
        for index, record in enumerate(reached):
            if record.status != "pruned" or len(record.accuracies) != rung:
                continue
            ahead = scores > scores[index]
            displaced = (ahead & ~sound).any() or not ahead.any()
            if displaced and not any(
                _is_behind(asha, (ahead & sound)[:first].sum(), sound[:first].sum())
                for first in (index + 1, len(reached))
            ):
                yield record, "void"
            else:
                yield record, "open" if (ahead & running).any() else "settled"


def _standing(record: Record, metric: str, tasks: int) -> float:
    return merit(metric, measure(record, metric, tasks))


def _is_behind(asha: Asha, ahead: int, field: int) -> bool:
    return ahead >= math.ceil(field / asha.reduction)
