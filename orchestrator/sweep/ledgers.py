"""A sweep's ledgers, one for each of its methods, handled as one."""

import itertools
from collections.abc import Iterator, Mapping

from orchestrator.store.parts import Part
from orchestrator.store.record import Status
from orchestrator.store.sweep_folder import DriverState
from orchestrator.sweep.ledger import Ledger, Trial


class Ledgers:
    def __init__(self, parts: Mapping[str, Ledger]) -> None:
        self.parts = parts
        self._any = next(iter(parts.values()))
        self.check_lock = self._any.check_lock

    @property
    def unfinished(self) -> int:
        return sum(ledger.unfinished for ledger in self.parts.values())

    @property
    def max_concurrent(self) -> int:
        usual = sum(ledger.search.max_concurrent for ledger in self.parts.values())
        return self._any.search.space.max_concurrent or usual

    @property
    def stall_seconds(self) -> float:
        return self._any.search.space.stall_seconds

    @property
    def codes(self) -> dict[str, dict[str, dict[str, str]]]:
        return {part: ledger.codes for part, ledger in self.parts.items()}

    def waiting(self) -> Iterator[Trial]:
        """The methods take turns, so that an unfinished sweep has treated them alike."""
        queues = [ledger.waiting() for ledger in self.parts.values()]
        while queues:
            for queue in list(queues):
                if trial := next(queue, None):
                    yield trial
                else:
                    queues.remove(queue)

    def waiting_finals(self) -> list[list[Trial]]:
        """Grouped by stream."""
        streams: dict[str, list[Trial]] = {}
        for final in itertools.chain(*(ledger.choose_finals() for ledger in self.parts.values())):
            if not final.finished:
                streams.setdefault(final.spec.stream.fingerprint, []).append(final)
        return list(streams.values())

    def prune_if_behind(self, trial: Trial) -> bool:
        return self.parts[trial.part].prune_if_behind(trial)

    def reopen_displaced(self, ended: Trial) -> list[Trial]:
        return self.parts[ended.part].reopen_displaced() if ended.spec.split != "test" else []

    def close(self, trial: Trial, status: Status, error: str | None = None) -> None:
        self.parts[trial.part].close(trial, status, error)

    def publish(self, state: DriverState) -> None:
        self._any.publish(state)

    def results(self) -> list[Part]:
        return [ledger.results() for ledger in self.parts.values()]
