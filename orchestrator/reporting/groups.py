"""Which runs may be averaged, and which may stand in one table."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from orchestrator.reporting.conditions import memory_text
from orchestrator.reporting.names import METHOD_NAMES
from orchestrator.reporting.significance import half_interval
from orchestrator.store.manifest import Manifest
from orchestrator.store.metrics import measure
from orchestrator.store.parts import Part, Row, settings_text
from orchestrator.store.record import Record, short_hash
from orchestrator.store.sweep_folder import Summary

UNEQUAL_MEMORY = "The memory budgets are unequal."


@dataclass(frozen=True)
class Spread:
    mean: float | None
    deviation: float | None
    """The sample standard deviation; None with one value."""
    count: int

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Spread":
        known = [value for value in values if value is not None]
        if len(known) < 2:
            return cls(float(known[0]) if known else None, None, len(known))
        mean = statistics.fmean(known)
        squares = math.fsum((value - mean) ** 2 for value in known)
        return cls(mean, math.sqrt(squares / (len(known) - 1)), len(known))

    @property
    def interval(self) -> float | None:
        """Half the width of the mean's 95% interval."""
        return None if self.deviation is None else half_interval(self.deviation, self.count)

    def text(self) -> str:
        if self.mean is None:
            return "–"
        return f"{self.mean:.2f}" + ("" if self.deviation is None else f" ± {self.deviation:.2f}")


@dataclass(frozen=True, eq=False)
class Group:
    """Runs that differ in their seeds alone, or also in class orders that their space listed."""

    label: str
    """The method and all its chosen settings."""
    title: str
    """What a paper calls the method."""
    rows: Sequence[Row]
    started: Sequence[Record]
    sweep: Summary | None = None
    _scores: dict[str, dict[tuple[int, str], float]] = field(default_factory=dict, init=False)

    @property
    def first(self) -> Record:
        return self.started[0]

    @property
    def records(self) -> list[Record]:
        """The completed ones, which are all that is averaged."""
        return [record for record in self.started if record.status == "completed"]

    @property
    def memory(self) -> str:
        return memory_text(self.first)

    @property
    def tuned(self) -> list[str]:
        """The settings that a search chose on validation."""
        return self.sweep.searched if self.sweep and self.sweep.planned else []

    @property
    def held(self) -> bool:
        """At its published settings, beside methods that were tuned."""
        return bool(self.sweep and self.sweep.published)

    def scores(self, metric: str) -> dict[tuple[int, str], float]:
        """By seed and class order, which is what pairs a run with another method's."""
        if metric not in self._scores:
            self._scores[metric] = {
                (record.seed, record.fingerprint): value
                for record in self.records
                if (value := measure(record, metric)) is not None
            }
        return self._scores[metric]

    def spread(self, metric: str) -> Spread:
        return Spread.of(self.scores(metric).values())

    def left_out(self) -> str:
        states = Counter(row.state() for row in self.rows if not row.completed)
        return ", ".join(f"{count} {state}" for state, count in states.items())


@dataclass(frozen=True, eq=False)
class Comparison:
    """Groups that share a split, a stream and a number of tasks."""

    key: str
    groups: Sequence[Group]

    @property
    def first(self) -> Record:
        return self.groups[0].first

    @property
    def title(self) -> str:
        first, stream = self.first, Manifest(**self.first.stream)
        orders = {
            tuple(record.stream["classes"]) for group in self.groups for record in group.started
        }
        which = (
            f"stream {first.fingerprint[:8]}" if len(orders) == 1 else f"{len(orders)} class orders"
        )
        part = f", first {first.tasks} tasks" * (first.tasks < len(stream.task_sizes))
        return f"{first.split.capitalize()} accuracy on {stream.title} ({which}{part})"

    def caveats(self) -> list[str]:
        caveats = []
        if len({group.memory for group in self.groups}) > 1:
            caveats.append(UNEQUAL_MEMORY)
        if pretrained := [group.label for group in self.groups if group.first.pretrained]:
            caveats.append(f"Pretrained, not trained from scratch: {'; '.join(pretrained)}.")
        for group in self.groups:
            if states := group.left_out():
                caveats.append(f"Left out of {group.label}: {states}.")
        return caveats + self._namesakes()

    def _namesakes(self) -> list[str]:
        places = defaultdict(list)
        for group in self.groups:
            for row in group.rows:
                if row.record:
                    places[row.record.id].append(f"{row.location} in {group.label}")
        return [
            f"Different runs have the ID {run_id}: {'; '.join(found)}."
            for run_id, found in places.items()
            if len(found) > 1
        ]


def compare(runs: Iterable[Row] = (), sweeps: Iterable[Part] = ()) -> list[Comparison]:
    """Of these runs and the sweeps' final ones; test first. A run given twice counts once."""
    origins = {row: part.summary for part in sweeps for row in part.finals}
    tables: dict[str, dict[str, list[dict[str, Row]]]] = defaultdict(lambda: defaultdict(list))
    for row in (*origins, *runs):
        if record := row.record:
            stream = row.family or record.fingerprint[:12]
            table = tables[f"{record.split}-{stream}-{record.tasks}"]
            _place(row, record.id, table[short_hash([record.method, record.config, record.code])])
    members = {
        key: [[*seeds.values()] for alike in table.values() for seeds in alike]
        for key, table in tables.items()
    }
    return [
        Comparison(key, _groups(members[key], origins))
        for key in sorted(members, key=lambda key: not key.startswith("test"))
    ]


def _place(row: Row, run_id: str, alike: list[dict[str, Row]]) -> None:
    """A seed that ended in two ways is neither one run nor two seeds, so it starts a new group."""
    for runs in alike:
        if run_id not in runs or not runs[run_id].finished:
            runs[run_id] = row
            return
        if not row.finished or _outcome(row) == _outcome(runs[run_id]):
            return
    alike.append({run_id: row})


def _outcome(row: Row) -> list[object]:
    return [getattr(row.record, name) for name in ("status", "weights_sha256", "class_correct")]


def _groups(members: list[list[Row]], origins: dict[Row, Summary]) -> list[Group]:
    """Each is named by its method and the settings that depart from that method's defaults."""
    started = [[row.record for row in rows if row.record] for rows in members]
    labels = [_label(records[0]) for records in started]
    tags = [""] * len(labels)
    for label in [label for label, count in Counter(labels).items() if count > 1]:
        # Rounding, other code or other weights can give several groups one name.
        indices = [index for index, other in enumerate(labels) if other == label]
        ends = _distinct_ends([members[index][0] for index in indices])
        for index, end in zip(indices, ends, strict=True):
            tags[index] = f" [{end}]"
    groups = []
    for label, tag, rows, records in zip(labels, tags, members, started, strict=True):
        sweep, method = (
            next((origins[row] for row in rows if row in origins), None),
            records[0].method,
        )
        title = (sweep and sweep.title) or METHOD_NAMES.get(method, method)
        groups.append(Group(label + tag, title, rows, records, sweep))
    return groups


def _distinct_ends(rows: Sequence[Row]) -> list[str]:
    """As much of the end of each run's path as tells them apart."""
    paths = [str(row.location).split("/") for row in rows]
    for depth in range(1, max(map(len, paths)) + 1):
        if len(set(ends := ["/".join(path[-depth:]) for path in paths])) == len(paths):
            return ends
    return [str(number) for number in range(1, len(rows) + 1)]


def _label(record: Record) -> str:
    return f"{record.method} {settings_text(record.chosen)}" if record.chosen else record.method
