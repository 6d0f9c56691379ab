"""What a report says first: who won, how sure that is, and how to run it again."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.reporting.groups import Group
from orchestrator.reporting.layout import Layout, Line
from orchestrator.reporting.names import (
    METHOD_NAMES,
    METRIC_NAMES,
    counted,
    in_percent,
    number_text,
)
from orchestrator.reporting.significance import FEWEST_PAIRS
from orchestrator.reporting.standing import Standing
from orchestrator.reporting.ties import Ranking
from orchestrator.store.manifest import MANIFEST
from orchestrator.store.parts import Part, Row, settings_text
from orchestrator.store.sweep_folder import FINAL, STREAMS, TRIALS

NAMED = 6


@dataclass(frozen=True)
class Answer:
    headline: str
    details: Sequence[str]
    run: Row | None = None

    @property
    def command(self) -> str:
        """Trains the winner again, as a final run."""
        if not (self.run and (record := self.run.record)):
            return ""
        if vars(record).get("parent"):  # Its config alone would train another model.
            return ""
        words = ["--config", str(self.run.location), "--stream", _stream(self.run)]
        words += ["--seed", str(record.seed), "--out", f"runs/again-{record.id}"]
        own = record.method not in METHOD_NAMES
        words += ["--code", "YOUR_SPACE.py"] * own
        whole = record.tasks == len(record.stream["task_sizes"]) or record.split != "test"
        words += [] if whole else ["--first-tasks", str(record.tasks)]
        return f"python -m orchestrator.run {shlex.join(words)}"


def search_answer(part: Part, ranking: Ranking) -> Answer:
    summary, winner = part.summary, ranking.winner
    title = summary.title or METHOD_NAMES.get(summary.method, summary.method)
    if not winner:
        return Answer(f"No trial of {title} has completed, so there is no winner.", [])
    verb = "won" if part.decided else "leads so far"
    finals = [
        row for row in part.finals if row.record and winner.settings.items() <= row.settings.items()
    ]
    return Answer(
        f"Trial {winner.number} of {title} {verb}: {settings_text(winner.settings)}",
        [f"It has {ranking.score_text(winner)} on validation.", ranking.verdict()],
        next(iter(finals), winner),
    )


def table_answer(layout: Layout, metric: str) -> Answer | None:
    """None unless some column has rivals."""
    what = f"{METRIC_NAMES[metric]} on {layout.split}"
    standings = {column: layout.standing(column, metric) for column in layout.columns}
    leads: dict[Line, list[tuple[Group, Standing]]] = {}
    for column, standing in standings.items():
        for line, group in layout.lines_in(column).items():
            if group in standing.best:
                leads.setdefault(line, []).append((group, standing))
    if not leads:
        return None
    leader = max(leads, key=lambda line: len(leads[line]))
    group, standing = leads[leader][0]
    run = next(row for row in group.rows if row.completed)
    if len(layout.columns) == 1:
        names = {one: line.name for line, one in layout.lines_in(layout.columns[0]).items()}
        score = number_text(metric, group.spread(metric).mean or 0) + "%" * in_percent(metric)
        headline = f"{leader.name} has the best {what}: {score}"
        return Answer(headline, [certainty(standing, names)], run)
    contested = sum(bool(one.best) for one in standings.values())
    states = Counter(_state(one) for _, one in leads[leader])
    where = f"in {len(leads[leader])} of {counted(contested, 'condition')}"
    details = [f"In {count}, {state}." for state, count in states.items()]
    return Answer(f"{leader.name} has the best {what} {where}", details, run)


def certainty(standing: Standing, names: dict[Group, str]) -> str:
    """Empty without rivals."""

    def listed(groups: Sequence[Group]) -> str:
        more = f" and {len(groups) - NAMED} more" * (len(groups) > NAMED)
        return "; ".join(names[group] for group in groups[:NAMED]) + more

    untested = standing.untested
    behind = [one for one in standing.p_values if standing.differs(one)]
    close = [one for one in standing.p_values if one not in behind and one not in untested]
    sentences = {
        "Equal to it": standing.best[1:],
        "Behind it by a paired test": behind,
        "Cannot be told from it": close,
        f"Too few seeds to tell, as it takes {FEWEST_PAIRS} paired runs": untested,
    }
    return " ".join(f"{start}: {listed(found)}." for start, found in sentences.items() if found)


def _state(standing: Standing) -> str:
    if standing.untested:
        return "there are too few seeds to tell"
    if len(standing.best) == 1 and all(map(standing.differs, standing.p_values)):
        return "a paired test sets it apart from every other row"
    return "some other row cannot be told from it"


def _stream(run: Row) -> str:
    """The stream's folder if the run's sweep built it, or else a word for the user to replace."""
    streams = run.location.parent.parent / STREAMS
    for name in streams.names() if run.location.parent.name in (TRIALS, FINAL) else ():
        manifest = (streams / name / MANIFEST).read_json() or {}
        if run.record and manifest.get("fingerprint") == run.record.fingerprint:
            return str(streams / name)
    return "YOUR_STREAM"
