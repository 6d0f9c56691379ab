"""One method's part of a sweep: its trials and final runs, and their ranking."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from orchestrator.errors import BadInput
from orchestrator.store.location import Location
from orchestrator.store.metrics import measure, merit
from orchestrator.store.record import RECORD, Record, read_record, short_hash
from orchestrator.store.sweep_folder import FINAL, SUMMARY, TRIALS, DriverState, Summary

QUICK_WARNING = "QUICK run: a shrunk stream and schedule. It checks the set-up; do not quote it."


@dataclass(eq=False, kw_only=True)
class Row:
    label: str
    settings: dict[str, Any]
    """The searched settings."""
    location: Location
    record: Record | None
    family: str | None = None
    """Shared by the final runs whose class orders a space asked to have averaged."""
    repeats: list["Row"] = field(default_factory=list)
    """A trial's runs with the space's other seeds."""
    held: bool = False
    """It has stopped at a rung that some rival has yet to reach, so it may still go on."""

    @property
    def id(self) -> str:
        return self.location.name

    @property
    def number(self) -> str:
        """Of a trial, in the order drawn."""
        return self.label.rpartition(" ")[2]

    @property
    def tasks_done(self) -> int:
        return len(self.record.accuracies) if self.record else 0

    @property
    def finished(self) -> bool:
        return self.record is not None and self.record.finished

    @property
    def completed(self) -> bool:
        return self.record is not None and self.record.status == "completed"

    @property
    def pruned(self) -> bool:
        return self.record is not None and self.record.status == "pruned"

    @property
    def seeds(self) -> list[Record]:
        """What its score is the mean of. Nothing if it is unfinished, or fell with any seed."""
        records = [row.record for row in (self, *self.repeats) if row.record]
        if not self.completed or any(one.status in ("diverged", "failed") for one in records):
            return []
        return [record for record in records if record.status == "completed"]

    def score(self, metric: str) -> float | None:
        """Only a completed run has one: an earlier task's accuracy is not comparable."""
        values = [value for record in self.seeds if (value := measure(record, metric)) is not None]
        return statistics.fmean(values) if values else None

    def state(self, driver: DriverState | None = None) -> str:
        """A record that says `running` is believed only while a live driver says so too."""
        if self.held:
            return "waiting" if driver else "unfinished"
        if self.record and self.finished:
            return self.record.status
        if driver and self.id in driver.active:
            return "stalled" if self.id in driver.stalled else "running"
        if self.record is None:
            return "waiting"
        if self.record.status == "running":
            return "waiting" if driver else "unfinished"
        return self.record.status


AnyRow = TypeVar("AnyRow", bound=Row)


def ranked(rows: Sequence[AnyRow], metric: str) -> list[AnyRow]:
    """Best first, but after any with more seeds. Of equals, the one drawn first leads."""
    scored = (row for row in rows if row.seeds)
    return sorted(scored, key=lambda row: (-len(row.seeds), -merit(metric, row.score(metric))))


@dataclass(frozen=True)
class Part:
    summary: Summary
    trials: Sequence[Row]
    finals: Sequence[Row]

    def __post_init__(self) -> None:
        if (within := self.summary.waits_within) is None:
            return
        leagues = defaultdict(list)
        for trial in self.trials:
            leagues[repr([trial.settings.get(name) for name in within])].append(trial)
        for rivals in leagues.values():
            coming = (one for one in rivals if not one.record or one.record.status == "running")
            last = min((one.tasks_done for one in coming), default=math.inf)
            for one in rivals:
                one.held = one.pruned and one.tasks_done > last

    @classmethod
    def read(cls, out: Location) -> list["Part"]:
        """One for each of the sweep's methods."""
        if not (summaries := Summary.read_all(out)):
            raise BadInput(f"{out} is not a sweep: it has no {SUMMARY}.")
        return [cls._of(summary, out) for summary in summaries]

    @classmethod
    def _of(cls, summary: Summary, out: Location) -> "Part":
        def row(label: str, location: Location, **known: Any) -> Row:
            record = read_record(location / RECORD)
            return Row(
                label=in_part(summary.part, label), location=location, record=record, **known
            )

        trials = [
            row(f"trial {number}", out / TRIALS / run_id, settings=settings)
            for number, (run_id, settings) in enumerate(summary.trials.items(), 1)
        ]
        for trial in trials:
            trial.repeats = [
                row(
                    repeat_label(trial.number, number),
                    out / TRIALS / run_id,
                    settings=trial.settings,
                )
                for number, run_id in enumerate(summary.repeats.get(trial.id, ()), 1)
            ]
        finals = [
            row(
                final_label(number, len(summary.finals)),
                out / FINAL / run_id,
                settings=known["point"],
                family=known["family"],
            )
            for number, (run_id, known) in enumerate(summary.finals.items(), 1)
        ]
        return cls(summary, trials, finals)

    @property
    def decided(self) -> bool:
        """Whether the search is over and has a winner, or there is none to make."""
        if self.summary.planned_finals:
            return bool(self.finals)
        return self._searched and any(trial.seeds for trial in self.trials)

    @property
    def complete(self) -> bool:
        return self._searched and self.decided and all(final.completed for final in self.finals)

    @property
    def _searched(self) -> bool:
        finished = sum(row.finished for row in (*self.trials, *self.repeats))
        return finished == self.summary.planned + len(self.repeats)

    @property
    def repeats(self) -> list[Row]:
        return [repeat for trial in self.trials for repeat in trial.repeats]

    @property
    def rows(self) -> list[Row]:
        return [*self.trials, *self.repeats, *self.finals]

    def in_order(self) -> list[tuple[int | None, Row]]:
        """Ranks and trials: those with a score first, and the others without a rank."""
        others = [(None, trial) for trial in self.trials if not trial.seeds]
        return [*enumerate(ranked(self.trials, self.summary.metric), 1), *others]

    def caveats(self) -> list[str]:
        """What a reader must know before comparing the trials."""
        records = [row.record for row in self.rows if row.record and row.record.device]
        caveats = [QUICK_WARNING] * self.summary.quick
        if older := sum(
            short_hash(record.code) != self.summary.accepted_code(record.config["backbone"])[-1]
            for record in records
        ):
            caveats.append(f"Runs made with earlier code, which was accepted: {older}.")
        if inexact := sum(not record.exact for record in records):
            caveats.append(f"Runs that changed hardware or code part-way: {inexact}.")
        kinds = sorted({f"{record.device} in {record.precision}" for record in records})
        if len(kinds) > 1 and "precision" not in self.summary.searched:
            caveats.append(f"The runs were made on different hardware: {', '.join(kinds)}.")
        return caveats


def in_part(part: str, text: str) -> str:
    return f"{part} {text}" if part else text


def repeat_label(trial: str, number: int) -> str:
    return f"trial {trial}.{number + 1}"


def final_label(number: int, of: int) -> str:
    return "final" if of == 1 else f"final {number}"


def value_text(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def settings_text(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value_text(value)}" for name, value in settings.items()) or "defaults"
