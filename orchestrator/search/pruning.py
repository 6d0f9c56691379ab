"""Successive halving, counted in tasks. Its rungs are the trials' own records."""

import bisect
import math
from collections.abc import Hashable, Iterator, Sequence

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


def should_prune(asha: Asha, metric: str, record: Record, trials: Sequence[Record]) -> bool:
    """`trials` has every trial in the order drawn, this one and those yet to start too."""
    done = len(record.accuracies)
    if done not in rungs(asha, record.tasks):
        return False
    if asha.wait:
        passed = _promoted(asha, metric, _rivals(asha, record, trials)).get(done, [])
        return all(one is not record for one in passed)
    rivals = [
        _standing(other, metric, done)
        for other in _rivals(asha, record, trials)
        if other is not record and len(other.accuracies) >= done and other.status not in UNSOUND
    ]
    ours = _standing(record, metric, done)
    return _is_behind(asha, sum(score > ours for score in rivals), len(rivals) + 1)


def league(asha: Asha, settings: Settings) -> Hashable:
    return tuple(settings[name] for name in asha.within)


def tasks_reached(
    asha: Asha, curves: Sequence[Sequence[float]], leagues: Sequence[Hashable]
) -> list[int]:
    """How far trials with these scores after each task would come, one at a time in this order."""
    if asha.wait:
        return _reached_together(asha, curves, leagues)
    seen: dict[tuple[Hashable, int], list[float]] = {}
    reached = []
    for curve, among in zip(curves, leagues, strict=True):
        for task in [*rungs(asha, len(curve)), len(curve)]:
            bisect.insort(field := seen.setdefault((among, task), []), curve[task - 1])
            if _is_behind(asha, len(field) - bisect.bisect(field, curve[task - 1]), len(field)):
                break
        reached.append(task)
    return reached


def _reached_together(
    asha: Asha, curves: Sequence[Sequence[float]], leagues: Sequence[Hashable]
) -> list[int]:
    reached = [0] * len(curves)
    for among in set(leagues):
        field = [index for index, own in enumerate(leagues) if own == among]
        tasks = len(curves[field[0]])
        for task in [*rungs(asha, tasks), tasks]:
            for index in field:
                reached[index] = task
            field = [field[n] for n in _best(asha, [curves[index][task - 1] for index in field])]
    return reached


def review(asha: Asha, metric: str, trials: Sequence[Record]) -> Iterator[tuple[Record, str]]:
    """Each pruned trial, and whether its verdict is `void`, still `open` to that, or `settled`."""
    return (_review_waiting if asha.wait else _review_displaced)(asha, metric, trials)


def _review_waiting(
    asha: Asha, metric: str, trials: Sequence[Record]
) -> Iterator[tuple[Record, str]]:
    for example in {league(asha, one.config): one for one in trials}.values():
        rivals = _rivals(asha, example, trials)
        promoted = _promoted(asha, metric, rivals)
        passed = {(rung, one.id) for rung, best in promoted.items() for one in best}
        pruned = [one for one in rivals if one.status == "pruned"]
        due = {one.id for one in pruned if (len(one.accuracies), one.id) in passed}
        verdict = "open" if due or any(one.status == "running" for one in rivals) else "settled"
        yield from ((one, "void" if one.id in due else verdict) for one in pruned)


def _promoted(asha: Asha, metric: str, rivals: Sequence[Record]) -> dict[int, list[Record]]:
    """Those that pass each rung at which the whole field has arrived."""
    promoted, field = {}, [one for one in rivals if one.status not in UNSOUND]
    for rung in rungs(asha, rivals[0].tasks):
        if any(len(one.accuracies) < rung for one in field):
            break
        scores = [_standing(one, metric, rung) for one in field]
        promoted[rung] = field = [field[index] for index in _best(asha, scores)]
    return promoted


def _best(asha: Asha, scores: Sequence[float]) -> list[int]:
    """Their places. A tie goes to the earlier trial."""
    best_first = sorted(range(len(scores)), key=lambda index: -scores[index])
    return sorted(best_first[: math.ceil(len(scores) / asha.reduction)])


def _rivals(asha: Asha, record: Record, trials: Sequence[Record]) -> list[Record]:
    return [one for one in trials if league(asha, one.config) == league(asha, record.config)]


def _review_displaced(
    asha: Asha, metric: str, records: Sequence[Record]
) -> Iterator[tuple[Record, str]]:
    """A verdict also stands if the sound trials drawn earlier justify it, so that a relaunch
    undoes none that an unbroken sweep would keep."""
    pruned = [one for one in records if one.status == "pruned"]
    examples = {(len(one.accuracies), league(asha, one.config)): one for one in pruned}
    for (rung, _), example in examples.items():
        reached = [one for one in _rivals(asha, example, records) if len(one.accuracies) >= rung]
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
