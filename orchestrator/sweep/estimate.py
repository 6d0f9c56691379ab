"""What a launch would cost in time and disk space, less what is finished or shared."""

import heapq
import random
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import psutil
import torch

from algos.frozen.base import OnFrozenFeatures
from orchestrator.reporting.terminal import duration_text
from orchestrator.runs.pace import Pace, measure_pace
from orchestrator.runs.spec import RunSpec
from orchestrator.runs.starts import start_names
from orchestrator.search.pruning import league, tasks_reached
from orchestrator.search.space import Asha, Space
from orchestrator.store.parts import ranked
from orchestrator.sweep.announcement import share_here
from orchestrator.sweep.sweep import Sweep
from orchestrator.user_code import explain

REHEARSAL_SECONDS = 25
PRUNING_ORDERS = 20
# A run's record, log and curves; and what a task costs in Tune's reports and in saving.
RUN_BYTES, TASK_SECONDS = 20_000, 0.05


@dataclass(frozen=True)
class _Due:
    """A run that is still to be done."""

    part: str
    spec: RunSpec
    tasks_done: int = 0
    may_be_pruned: bool = False


def describe_cost(sweep: Sweep, stream_bytes: float) -> list[str]:
    due = list(_due(sweep))
    finished = sum(row.finished for part in sweep.parts for row in part.rows)
    finals = sum(one.spec.split == "test" for one in due)
    lines = [
        f"Steps: {sum(one.spec.planned_steps for one in due):,} in all, before any sharing or "
        f"pruning. Runs to do: {len(due) - finals} on validation and {finals} on test"
        + f"; {finished} are finished"
        * bool(finished)
    ]
    if not due:
        return lines
    space, address = sweep.request.space, sweep.request.options.address
    # A worker loads what this process has loaded, after Ray has started in about as long.
    loading = sum(psutil.Process().cpu_times()[:2])
    share, slots = share_here(replace(space, gpus_per_trial=None) if address else space)
    threads = torch.get_num_threads()
    torch.set_num_threads(share.cpus)
    try:
        paces = _paces(due, "cuda" if share.gpus else "cpu")
    except Exception as error:  # The user's method, on random images and with tasks left out.
        return [*lines, f"The time is unknown, because a rehearsal failed: {explain(error)}"]
    finally:
        torch.set_num_threads(threads)
    draws = random.Random(0)
    reaches = [_reach(sweep, due, draws) for _ in range(PRUNING_ORDERS if space.prune else 1)]
    costs = [_task_seconds(one.spec, pace) for one, pace in zip(due, paces, strict=True)]
    plays = [_play(sweep, due, costs, reach, slots) for reach in reaches]
    wall, work, shared = map(statistics.fmean, zip(*plays, strict=True))
    where = "this GPU" if share.gpus else share
    lines.append(
        f"Work: about {duration_text(work)} on {where}"
        + f", after {duration_text(shared)} saved by common starts" * (shared >= 1)
        + ", with typical pruning" * bool(space.prune)
    )
    if share.gpus and not address:  # Runs on one GPU take turns, and overlap only in part.
        most = max(wall, work / torch.cuda.device_count())
        lines.append(f"Time: from {duration_text(wall)} to {duration_text(most)}")
    elif not address:
        lines.append(f"Time: about {duration_text(wall + min(loading, 15) * 2)}")
    kept, passing = _disk(due, paces, slots, space.prune)
    kept += stream_bytes
    return [*lines, f"Disk: about {_size(kept)} more, and {_size(kept + passing)} on the way"]


def _due(sweep: Sweep) -> Iterator[_Due]:
    """Where the search has yet to choose, its first draws stand in."""
    for part, search in zip(sweep.parts, sweep.request.searches.values(), strict=True):
        name, planned = part.summary.part, part.summary.planned
        known = [one for one in sweep.queue if one.part == name]
        first_rung = search.space.prune.first_rung if search.space.prune else 0
        for job in known:
            unjudged = job.id in part.summary.trials and job.tasks_done < first_rung
            yield _Due(name, job.spec, job.tasks_done, unjudged)
        for settings in search.draws[len(part.trials) : planned]:
            yield _Due(name, sweep.trial_spec(name, settings, search.seeds[0]), may_be_pruned=True)
        if not part.finals:
            lacking = search.planned_repeats - len(part.repeats)
            for settings in search.draws[: lacking // max(1, len(search.seeds) - 1)]:
                yield from (
                    _Due(name, sweep.trial_spec(name, settings, s)) for s in search.seeds[1:]
                )
            best = [one.settings for one in ranked(part.trials, part.summary.metric)] + search.draws
            finals = sweep.final_specs(name, best[: search.space.final.best])
            yield from (_Due(name, spec) for spec, *_ in finals)


def _paces(due: Sequence[_Due], device: str) -> list[Pace]:
    """Each method is rehearsed, then its other kinds of run while there is time."""

    def kind(spec: RunSpec) -> frozenset[object]:
        """Fractions such as rates and weights cost nothing, and epochs only add steps."""
        settings = asdict(spec.config).items()
        costly = [
            one for one in settings if not isinstance(one[1], float) and "epochs" not in one[0]
        ]
        return frozenset([spec.method, spec.stream.image_size, *costly])

    kinds = [kind(one.spec) for one in due]
    examples = dict(zip(kinds, (one.spec for one in due), strict=True))
    known: dict[frozenset[object], Pace] = {}
    deadline = time.monotonic() + REHEARSAL_SECONDS
    for first_of_method in (True, False):
        for key, _ in Counter(kinds).most_common():
            is_new = not any(examples[key].method in other for other in known)
            if is_new if first_of_method else key not in known and time.monotonic() < deadline:
                known[key] = measure_pace(examples[key], device)
    nearest = {
        key: max(known, key=lambda other: (spec.method in other, len(key & other)))
        for key, spec in examples.items()
    }
    return [known[nearest[key]] for key in kinds]


def _task_seconds(spec: RunSpec, pace: Pace) -> list[tuple[str, float, float]]:
    """For each task: a name for its training, the seconds of that, and those of the rest."""
    training, scoring = pace.seconds(spec), pace.scoring_seconds(spec)
    names = start_names(spec)
    if issubclass(spec.method, OnFrozenFeatures):  # What is shared is the backbone's one pass.
        stream, config = spec.stream, asdict(spec.config)
        images = sum(stream.train_counts)
        seconds = (images + sum(stream.scored_counts(spec.split))) * pace.scoring[0] / spec.tasks
        what = [stream.fingerprint, spec.split, config["backbone"], config["input_size"]]
        names = [f"{what}{task}" for task in range(spec.tasks)]
        training, scoring = [seconds] * spec.tasks, training
    return list(zip(names, training, [one + TASK_SECONDS for one in scoring], strict=True))


def _reach(sweep: Sweep, due: Sequence[_Due], draws: random.Random) -> list[int]:
    """The tasks that each run comes to, if trials keep a rank that is drawn at random."""
    reach = [one.spec.tasks for one in due]
    for part, search in sweep.request.searches.items():
        space: Space = search.space
        if space.prune:
            trials = [n for n, one in enumerate(due) if one.part == part and one.may_be_pruned]
            curves = [[draws.random()] * reach[n] for n in trials]
            leagues = [league(space.prune, vars(due[n].spec.config)) for n in trials]
            for n, tasks in zip(trials, tasks_reached(space.prune, curves, leagues), strict=True):
                reach[n] = tasks
    return reach


def _play(
    sweep: Sweep,
    due: Sequence[_Due],
    costs: Sequence[list[tuple[str, float, float]]],
    reach: Sequence[int],
    slots: int,
) -> tuple[float, float, float]:
    """The seconds of the whole, of all runs' work, and of the work that sharing saves."""
    free, work, saved = [0.0] * slots, 0.0, 0.0
    trained_at, searched_at = dict.fromkeys(sweep.queue.trained, 0.0), dict[str, float]()
    for n in sorted(range(len(due)), key=lambda n: due[n].spec.split == "test"):
        run, tasks = due[n], costs[n][due[n].tasks_done : reach[n]]
        awaited = [trained_at.get(name, 0.0) for name, *_ in tasks]
        if run.spec.split == "test":
            awaited.append(searched_at.get(run.part, 0.0))
        start = now = max([heapq.heappop(free), *awaited])
        for name, training, rest in tasks:
            saved += training * (name in trained_at)
            now += training * (name not in trained_at) + rest
            trained_at.setdefault(name, now)
        if run.spec.split != "test":
            searched_at[run.part] = max(now, searched_at.get(run.part, 0.0))
        heapq.heappush(free, now)
        work += now - start
    return max(free), work, saved


def _disk(
    due: Sequence[_Due], paces: Sequence[Pace], slots: int, prune: Asha | None
) -> tuple[float, float]:
    """What stays, and the checkpoints of the runs under way or waiting at a rung."""
    runs = list(zip((one.spec for one in due), paces, strict=True))
    last = [pace.checkpoint_bytes(spec, spec.tasks) for spec, pace in runs]
    models = sum(size for size, one in zip(last, due, strict=True) if one.spec.split == "test")
    firsts = [start_names(spec)[0] for spec, _ in runs]
    sharers = Counter(firsts)
    starts = {
        name: pace.checkpoint_bytes(spec, 1)
        for name, (spec, pace) in zip(firsts, runs, strict=True)
        if sharers[name] > 1
    }
    passing = sum(sorted(last)[-slots:])
    if prune and prune.wait:
        waiting = (run for run, one in zip(runs, due, strict=True) if one.may_be_pruned)
        passing += sum(pace.checkpoint_bytes(spec, prune.first_rung) for spec, pace in waiting)
    return models + sum(starts.values()) + RUN_BYTES * len(due), 2 * passing


def _size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.{int(size < 1e7)}f} MB"
