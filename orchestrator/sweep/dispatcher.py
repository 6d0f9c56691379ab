"""Hands out trials and deals with whatever comes back. `tuning.py` connects it to Tune."""

import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Final

from orchestrator.errors import BadInput, StorageError
from orchestrator.reporting.terminal import duration_text
from orchestrator.stopping import Interrupted
from orchestrator.store.sweep_folder import DriverState
from orchestrator.sweep.display import Display
from orchestrator.sweep.ledger import Trial
from orchestrator.sweep.ledgers import Ledgers
from orchestrator.sweep.stalls import Watch

TICK_SECONDS = 1.0
# With no trial running for this long, say what is awaited.
PATIENCE_SECONDS = 2.0
DEATHS_WITHOUT_PROGRESS = 5


class Outcome:
    """How a worker's step ended. Plain text, which every Tune callback can log."""

    TASK_DONE: Final = "task done"
    FINISHED: Final = "finished"
    FAILED: Final = "failed"
    OUT_OF_MEMORY: Final = "out of memory"
    INTERRUPTED: Final = "interrupted"
    CANNOT_SAVE: Final = "cannot save"
    REFUSED: Final = "refused"


class Dispatcher:
    """Runs one batch of trials, all with the same resources."""

    def __init__(
        self,
        trials: Iterator[Trial],
        ledger: Ledgers,
        display: Display,
        *,
        capacity: Callable[[], int],
        awaited: Callable[[], str | None],
        should_stop: Callable[[], bool],
        can_grow: bool,
    ) -> None:
        self.out_of_memory: list[Trial] = []
        """Trials to run again with a larger share, if `can_grow`."""
        self.codes = ledger.codes
        self._trials, self._ledger, self._display = trials, ledger, display
        self._capacity, self._awaited = capacity, awaited
        self._should_stop, self._can_grow = should_stop, can_grow
        self._again: deque[Trial] = deque()
        self._offered: dict[str, Trial] = {}
        self._started: dict[str, Watch] = {}
        self._kill: dict[str, Callable[[], None]] = {}
        self._killed: set[str] = set()
        self._stalls: set[tuple[str, int]] = set()
        self._deaths: dict[tuple[str, int], int] = {}
        self._fatal: Exception | None = None
        self._room = capacity()
        self._ticked_at = self._busy_at = time.monotonic()
        self.state = DriverState(token=secrets.token_hex(8))
        ledger.publish(self.state)

    @property
    def idle(self) -> bool:
        return not self._offered

    @property
    def stopping(self) -> bool:
        return self._fatal is not None or self._should_stop()

    def offer(self, key: str) -> Trial | None:
        """The next trial, if there is one and room for it. `key` names it from here on."""
        if self.stopping or len(self._offered) >= self._room:
            return None
        trial = self._again.popleft() if self._again else next(self._trials, None)
        if trial:
            self._offered[key] = trial
        return trial

    def started(self, key: str, kill: Callable[[], None]) -> None:
        """`kill` ends the worker, which then comes back as a death."""
        trial = self._offered[key]
        self._started[key] = Watch(self._ledger.stall_seconds, _save_point(trial) in self._stalls)
        self._kill[key] = kill
        self._display.started(trial)

    def reported(self, key: str, result: dict[str, Any]) -> bool:
        """Whether the worker should take another step."""
        trial, outcome = self._offered[key], result["outcome"]
        trial.refresh()
        if outcome == Outcome.TASK_DONE:
            self._display.scored(trial)
            if not self._ledger.prune_if_behind(trial):
                return True
        self._release(key)
        if outcome == Outcome.INTERRUPTED:
            self._again.appendleft(trial)
        elif outcome == Outcome.CANNOT_SAVE:
            self._fatal = self._fatal or StorageError(result["message"])
        elif outcome == Outcome.REFUSED:
            self._fatal = self._fatal or BadInput(result["message"])
        elif outcome == Outcome.OUT_OF_MEMORY and self._can_grow:
            self.out_of_memory.append(trial)
        else:
            self._ended(trial)
        return outcome in (Outcome.FAILED, Outcome.OUT_OF_MEMORY)  # The worker then retires.

    def died(self, key: str, cause: str) -> None:
        """A worker or its node is gone. Only a trial that keeps killing its workers is to blame."""
        if key not in self._offered:
            return
        waited = self._started[key].limit if key in self._killed else None
        trial = self._release(key)
        if self.stopping:
            return
        trial.refresh()
        if trial.finished:
            self._ended(trial)
            return
        point = _save_point(trial)
        if waited:
            event, fails = f"made no progress for {duration_text(waited)}", point in self._stalls
            error = f"it stalled twice, and {event}. If it is only slow, raise stall_seconds"
            self._stalls.add(point)
        else:
            self._deaths[point] = self._deaths.get(point, 0) + 1
            event, fails = "lost its worker", self._deaths[point] >= DEATHS_WITHOUT_PROGRESS
            error = f"its worker died {DEATHS_WITHOUT_PROGRESS} times without progress: {cause}"
        if fails:
            self._ledger.close(trial, "failed", error)
            self._ended(trial)
        else:
            self._display.say(f"{trial.label}: {event}; continuing from its last save")
            self._again.appendleft(trial)

    def tick(self) -> bool:
        """Keep the display and the workers informed. Returns whether everything has stopped."""
        self._ledger.check_lock()
        now = time.monotonic()
        if now - self._ticked_at >= TICK_SECONDS or self.stopping != self.state.stopping:
            elapsed, self._ticked_at = now - self._ticked_at, now
            active = [self._offered[key] for key in sorted(self._started)]
            if active:
                self._busy_at = now
            awaiting = None
            if not self.stopping:
                self._room = self._capacity()
                awaiting = self._awaited() if now - self._busy_at > PATIENCE_SECONDS else None
            with suppress(StorageError):  # No trial is to blame for that silence.
                self._watch(elapsed)
            self._publish(active, awaiting)
            self._display.update(self._ledger.results(), self.state)
        return self.stopping and not self._started

    def raise_if_stopped(self) -> None:
        if self._should_stop():
            raise Interrupted
        if self._fatal:
            raise self._fatal

    def _watch(self, elapsed: float) -> None:
        for key, watch in self._started.items():
            (trial := self._offered[key]).refresh()
            watch.look(trial.record, elapsed)
            if watch.overdue and key not in self._killed:
                self._killed.add(key)
                self._kill[key]()

    def _ended(self, trial: Trial) -> None:
        self._display.ended(trial)
        self._again += self._ledger.reopen_displaced(trial)

    def _publish(self, active: list[Trial], awaiting: str | None) -> None:
        ids = [trial.id for trial in active]
        stalled = {
            self._offered[k].id: one.limit for k, one in self._started.items() if one.stalled
        }
        state = replace(
            self.state, stopping=self.stopping, active=ids, awaiting=awaiting, stalled=stalled
        )
        if state != self.state:
            self.state = state
            self._ledger.publish(state)

    def _release(self, key: str) -> Trial:
        self._started.pop(key, None)
        self._kill.pop(key, None)
        self._busy_at = time.monotonic()
        return self._offered.pop(key)


def _save_point(trial: Trial) -> tuple[str, int]:
    return trial.id, trial.record.saved_steps if trial.record else 0
