"""Hands runs to workers and deals with whatever comes back. `tuner.py` connects it to Tune."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from orchestrator.errors import BadInput, StorageError
from orchestrator.reporting.terminal import duration_text
from orchestrator.stopping import Interrupted
from orchestrator.store.sweep_folder import DriverState
from orchestrator.sweep.display import Display
from orchestrator.sweep.queue import Job
from orchestrator.sweep.stalls import Watch
from orchestrator.sweep.sweep import Sweep
from orchestrator.sweep.trainable import Outcome

TICK_SECONDS = 1.0
# With no trial running for this long, say what is awaited.
PATIENCE_SECONDS = 2.0
DEATHS_WITHOUT_PROGRESS = 5


class Supervisor:
    """Of the workers of one `Tuner`, which all have the same resources."""

    def __init__(
        self,
        sweep: Sweep,
        display: Display,
        *,
        capacity: Callable[[], int],
        awaited: Callable[[], str | None],
        should_stop: Callable[[], bool],
        gpus: float,
    ) -> None:
        self.out_of_memory: list[Job] = []
        """Runs to try again with a larger share of a GPU."""
        self._sweep, self._display, self._gpus = sweep, display, gpus
        self._capacity, self._awaited, self._should_stop = capacity, awaited, should_stop
        self._splits: set[str] = set()
        self._offered: dict[str, Job] = {}
        self._started: dict[str, Watch] = {}
        self._kill: dict[str, Callable[[], None]] = {}
        self._killed: set[str] = set()
        self._stalls: set[tuple[str, int]] = set()
        self._deaths: dict[tuple[str, int], int] = {}
        self._fatal: Exception | None = None
        self._room = capacity()
        self._ticked_at = self._busy_at = time.monotonic()
        self.state = DriverState(token=secrets.token_hex(8))
        sweep.publish(self.state)

    @property
    def idle(self) -> bool:
        return not self._offered

    @property
    def stopping(self) -> bool:
        return self._fatal is not None or self._should_stop()

    def offer(self, key: str) -> Job | None:
        """The next run, if there is one and room for it. `key` names it from here on."""
        if self.stopping or len(self._offered) >= self._room:
            return None
        if (job := self._sweep.take()) is None:
            return None
        if self._gpus and self.idle and self._splits and job.spec.split not in self._splits:
            self._sweep.queue.put_back(job)  # A new Tuner spreads the final runs over the GPUs.
            return None
        if job.spec.split == "test" and "test" not in self._splits:
            self._display.say("Final runs: training on the whole stream, and scoring on test")
        self._splits.add(job.spec.split)
        self._offered[key] = job
        return job

    def started(self, key: str, kill: Callable[[], None]) -> None:
        """`kill` ends the worker, which then comes back as a death."""
        job = self._offered[key]
        self._started[key] = Watch(
            self._sweep.request.space.stall_seconds, _save_point(job) in self._stalls
        )
        self._kill[key] = kill
        self._display.started(job)

    def reported(self, key: str, result: dict[str, Any]) -> bool:
        """Whether the worker should take another step."""
        job, outcome = self._offered[key], result["outcome"]
        job.refresh()
        if outcome == Outcome.TASK_DONE:
            self._display.scored(job)
            if self._sweep.goes_on(job):
                return True
        self._release(key)
        if outcome in (Outcome.INTERRUPTED, Outcome.CANNOT_SAVE, Outcome.REFUSED):
            self._sweep.queue.put_back(job)
            if outcome != Outcome.INTERRUPTED:
                kind = BadInput if outcome == Outcome.REFUSED else StorageError
                self._fatal = self._fatal or kind(result["message"])
        elif outcome == Outcome.OUT_OF_MEMORY and 0 < self._gpus < 1:
            self.out_of_memory.append(job)
        else:
            self._ended(job)
        return outcome in (Outcome.FAILED, Outcome.OUT_OF_MEMORY)  # The worker then retires.

    def died(self, key: str, cause: str) -> None:
        """A worker or its node is gone. Only a trial that keeps killing its workers is to blame."""
        if key not in self._offered:
            return
        waited = self._started[key].limit if key in self._killed else None
        job = self._release(key)
        if self.stopping:
            self._sweep.queue.put_back(job)
            return
        job.refresh()
        if job.finished:
            self._ended(job)
            return
        point = _save_point(job)
        if waited:
            event, fails = f"made no progress for {duration_text(waited)}", point in self._stalls
            error = f"it stalled twice, and {event}. If it is only slow, raise stall_seconds"
            self._stalls.add(point)
        else:
            self._deaths[point] = self._deaths.get(point, 0) + 1
            event, fails = "lost its worker", self._deaths[point] >= DEATHS_WITHOUT_PROGRESS
            error = f"its worker died {DEATHS_WITHOUT_PROGRESS} times without progress: {cause}"
        if fails:
            self._sweep.fail(job, error)
            self._ended(job)
        else:
            self._display.say(f"{job.label}: {event}; continuing from its last save")
            self._sweep.queue.put_back(job)

    def tick(self) -> bool:
        """Keep the display and the workers informed. Returns whether everything has stopped."""
        self._sweep.check_lock()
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
            self._display.update(self._sweep.parts, self.state)
        return self.stopping and not self._started

    def raise_if_stopped(self) -> None:
        if self._should_stop():
            raise Interrupted
        if self._fatal:
            raise self._fatal

    def _watch(self, elapsed: float) -> None:
        for key, watch in self._started.items():
            (job := self._offered[key]).refresh()
            watch.look(job.record, elapsed)
            if watch.overdue and key not in self._killed:
                self._killed.add(key)
                self._kill[key]()

    def _ended(self, job: Job) -> None:
        self._display.ended(job)
        self._sweep.ended(job)

    def _publish(self, active: list[Job], awaiting: str | None) -> None:
        ids = [job.id for job in active]
        stalled = {
            self._offered[k].id: one.limit for k, one in self._started.items() if one.stalled
        }
        state = replace(
            self.state, stopping=self.stopping, active=ids, awaiting=awaiting, stalled=stalled
        )
        if state != self.state:
            self.state = state
            self._sweep.publish(state)

    def _release(self, key: str) -> Job:
        self._started.pop(key, None)
        self._kill.pop(key, None)
        self._busy_at = time.monotonic()
        return self._offered.pop(key)


def _save_point(job: Job) -> tuple[str, int]:
    return job.id, job.record.saved_steps if job.record else 0
