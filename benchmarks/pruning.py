"""Replays pruning over many orders of an unpruned search's trials, to see what it would lose.

Pass the sweep's folder, or the file that `--save` wrote of it.
"""

import argparse
import json
import random
import statistics
from pathlib import Path
from typing import Any

from orchestrator import Asha
from orchestrator.search.pruning import league, tasks_reached
from orchestrator.store.location import Location
from orchestrator.store.metrics import measure
from orchestrator.store.parts import Part

ORDERS = 2000
Trials = list[dict[str, Any]]


def read_trials(place: str) -> Trials:
    if Path(place).is_file():
        return json.loads(Path(place).read_bytes())
    (part,) = Part.read(Location.of(place))
    return [
        {
            "settings": row.settings,
            "scores": [measure(record, part.summary.metric, n + 1) for n in range(record.tasks)],
            "seconds": record.train_seconds + record.evaluate_seconds,
        }
        for row in part.trials
        for record in row.seeds
    ]


def replay(asha: Asha, trials: Trials) -> tuple[float, float, float]:
    """The winner's mean loss in points, how often it is the true one, and the tasks' share run."""
    draws, best, outcomes = random.Random(0), max(one["scores"][-1] for one in trials), []
    for _ in range(ORDERS):
        order = draws.sample(trials, len(trials))
        curves = [one["scores"] for one in order]
        reached = tasks_reached(asha, curves, [league(asha, one["settings"]) for one in order])
        winner = max(one[-1] for one, end in zip(curves, reached, strict=True) if end == len(one))
        outcomes.append((best - winner, winner == best, sum(reached) / sum(map(len, curves))))
    loss, found, share = map(statistics.fmean, zip(*outcomes, strict=True))
    return loss, found, share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("search")
    parser.add_argument("--within", nargs="*", default=[], metavar="SETTING")
    parser.add_argument("--wait", action="store_true", help="replay Asha(wait=True)")
    parser.add_argument("--save", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    trials = read_trials(arguments.search)
    if arguments.save:
        arguments.save.write_text("[\n" + ",\n".join(map(json.dumps, trials)) + "\n]\n")
    finals = sorted(one["scores"][-1] for one in trials)
    print(f"{len(trials)} trials, from {finals[0]:.2f} to {finals[-1]:.2f}.", end=" ")
    print(f"A trial taken at random loses {finals[-1] - statistics.fmean(finals):.2f}.")
    # One clear winner would make any setting look safe.
    others = sorted(trials, key=lambda one: one["scores"][-1])[:-1]
    print("| First rung | Reduction | Points lost | Without the best | Same winner | Tasks run |")
    print("|---:" * 6 + "|")
    for first_rung in range(2, 6):
        for reduction in (2, 3, 4, 8, 16):
            asha = Asha(
                first_rung=first_rung,
                reduction=reduction,
                within=arguments.within,
                wait=arguments.wait,
            )
            loss, found, share = replay(asha, trials)
            lost = f"{loss:.2f} | {replay(asha, others)[0]:.2f}"
            print(f"| {first_rung} | {reduction} | {lost} | {found:.0%} | {share:.0%} |")


if __name__ == "__main__":
    main()
