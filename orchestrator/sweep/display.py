"""Progress: a live table in a terminal, plain lines anywhere else."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from orchestrator.reporting.terminal import make_console, progress_line, ranking_table
from orchestrator.store.parts import Part, Row, settings_text
from orchestrator.store.record import Record
from orchestrator.store.sweep_folder import DriverState

LOG_SECONDS = 60


class Display:
    def __init__(self) -> None:
        file: Any = sys.stdout
        if sys.__stdout__ == file:  # Its descriptor goes to a file while Ray runs.
            file.flush()
            file = os.fdopen(os.dup(1), "w", encoding=file.encoding, errors="replace")
        self._console: Console = make_console(file)
        self._live: Live | None = None
        self._logged_at = time.monotonic()
        self._awaiting: str | None = None
        self._stalled: set[str] = set()
        self._notes: set[tuple[str, str]] = set()

    def say(self, line: str) -> None:
        self.show(Text(line), soft_wrap=True)

    def show(self, what: RenderableType, soft_wrap: bool = False) -> None:
        with suppress(OSError):  # A log that cannot be written is no reason to stop training.
            self._console.print(what, soft_wrap=soft_wrap)

    @contextmanager
    def live(self) -> Iterator[None]:
        if not self._console.is_interactive:
            yield
            return
        self._live = Live(
            Text("Starting Ray and decoding the stream"),
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        with self._live:
            yield
        self._live = None

    def started(self, trial: Row) -> None:
        self._log(f"{trial.label}: started {trial.id}, {settings_text(trial.settings)}")

    def scored(self, trial: Row) -> None:
        if record := trial.record:
            self._tell_notes(trial)
            tasks = f"task {len(record.accuracies)} of {record.tasks}"
            self._log(f"{trial.label}: {tasks}, {_latest_score(record)}")

    def ended(self, trial: Row) -> None:
        record = trial.record
        if record and record.error:
            self.say(f"{trial.label}: {record.status}: {record.error}")
        elif record:
            self._tell_notes(trial)
            end = f"{record.status} after task {len(record.accuracies)}"
            self._log(f"{trial.label}: {end}, {_latest_score(record)}")

    def update(self, results: Sequence[Part], driver: DriverState) -> None:
        if self._live:
            busy = [part for part in results if any(row.id in driver.active for row in part.rows)]
            shown = (busy or results)[: max(1, self._console.height // 10)]
            limit = max(3, (self._console.height - 4) // len(shown) - 4)
            tables = [ranking_table(part, driver, limit) for part in shown]
            self._live.update(Group(*tables, Text(progress_line(results, driver))), refresh=True)
            return
        newly_waiting = driver.awaiting and driver.awaiting != self._awaiting
        newly_stalled = driver.stalled.keys() - self._stalled
        self._awaiting, self._stalled = driver.awaiting, set(driver.stalled)
        if newly_waiting or newly_stalled or time.monotonic() - self._logged_at >= LOG_SECONDS:
            self._logged_at = time.monotonic()
            self._log(progress_line(results, driver))

    def _tell_notes(self, trial: Row) -> None:
        record = trial.record
        assert record is not None
        notes = [(trial.label, note) for note in record.notes]
        if record.gpu and record.device == "cpu":
            notes.append((record.host, "its GPUs are logical ones, so its trials run on the CPU"))
        for subject, note in notes:
            if (subject, note) not in self._notes:
                self._notes.add((subject, note))
                self.say(f"{subject}: {note}")

    def _log(self, line: str) -> None:
        if not self._live:
            self.say(f"{time.strftime('%T')} {line}")


def _latest_score(record: Record) -> str:
    score = f"{record.accuracies[-1]:.2f}% on {record.split}{' (QUICK)' * record.quick}"
    per_class = f", mean per class {record.score('mean_class_accuracy'):.2f}%"
    return score + per_class * record.scored_unevenly
