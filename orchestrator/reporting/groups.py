"""Which runs may be averaged, and which may stand in one table."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator.store.manifest import Manifest
from orchestrator.store.metrics import METRICS
from orchestrator.store.parts import Row, settings_text
from orchestrator.store.record import Record, short_hash

MEMORY_SETTINGS = ("memory_size", "memory_per_class")


@dataclass(frozen=True)
class Spread:
    mean: float | None
    deviation: float | None
    """The sample standard deviation; None with one value."""

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Spread":
        known = [value for value in values if value is not None]
        deviation = statistics.stdev(known) if len(known) > 1 else None
        return cls(statistics.fmean(known) if known else None, deviation)

    def text(self) -> str:
        if self.mean is None:
            return "–"
        return f"{self.mean:.2f}" + ("" if self.deviation is None else f" ± {self.deviation:.2f}")


@dataclass(frozen=True)
class Group:
    """Runs that differ in their seeds alone, or also in class orders that their space listed."""

    label: str
    rows: Sequence[Row]
    started: Sequence[Record]

    @property
    def records(self) -> list[Record]:
        """The completed ones, which are all that is averaged."""
        return [record for record in self.started if record.status == "completed"]

    @property
    def memory(self) -> str:
        if self.started[0].method == "joint":
            return "every image"
        total, each = (self.started[0].config.get(name) for name in MEMORY_SETTINGS)
        limits = [f"{total:,} in all"] if total is not None else []
        return ", ".join(limits + ([f"{each:,} a class"] if each is not None else [])) or "none"

    def spread(self, metric: str) -> Spread:
        return Spread.of(map(METRICS[metric], self.records))


@dataclass(frozen=True)
class Comparison:
    """Groups that share a split, a stream and a number of tasks."""

    key: str
    groups: Sequence[Group]

    @property
    def first(self) -> Record:
        return self.groups[0].started[0]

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
            caveats.append("The memory budgets are unequal.")
        if pretrained := [group.label for group in self.groups if group.started[0].pretrained]:
            caveats.append(f"Pretrained, not trained from scratch: {'; '.join(pretrained)}.")
        for group in self.groups:
            left_out = Counter(row.state() for row in group.rows if not row.completed)
            if left_out:
                states = ", ".join(f"{count} {state}" for state, count in left_out.items())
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


def compare(rows: Iterable[Row]) -> list[Comparison]:
    """Test comes before validation. A run that is given twice counts once."""
    tables: dict[str, dict[str, list[dict[str, Row]]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if record := row.record:
            stream = row.family or record.fingerprint[:12]
            table = tables[f"{record.split}-{stream}-{record.tasks}"]
            _place(row, record.id, table[short_hash([record.method, record.config, record.code])])
    return [
        Comparison(
            key, _groups([[*runs.values()] for alike in tables[key].values() for runs in alike])
        )
        for key in sorted(tables, key=lambda key: not key.startswith("test"))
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


def _groups(members: list[list[Row]]) -> list[Group]:
    """Each is named by its method and the settings that depart from that method's defaults."""
    started = [[row.record for row in rows if row.record] for rows in members]
    labels = [_label(records[0]) for records in started]
    tags = [""] * len(labels)
    for label in {label for label in labels if labels.count(label) > 1}:
        # Rounding, other code or other weights can give several groups one name.
        indices = [index for index, other in enumerate(labels) if other == label]
        ends = _distinct_ends([members[index][0] for index in indices])
        for index, end in zip(indices, ends, strict=True):
            tags[index] = f" [{end}]"
    return [
        Group(label + tag, rows, records)
        for label, tag, rows, records in zip(labels, tags, members, started, strict=True)
    ]


def _distinct_ends(rows: Sequence[Row]) -> list[str]:
    """As much of the end of each run's path as tells them apart."""
    paths = [str(row.location).split("/") for row in rows]
    for depth in range(1, max(map(len, paths)) + 1):
        if len(set(ends := ["/".join(path[-depth:]) for path in paths])) == len(paths):
            return ends
    return [str(number) for number in range(1, len(rows) + 1)]


def _label(record: Record) -> str:
    return f"{record.method} {settings_text(record.chosen)}" if record.chosen else record.method
