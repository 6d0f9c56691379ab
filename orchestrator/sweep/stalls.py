"""Tells a trial that hangs from one that is slow. A live one rewrites its record as it steps."""

from orchestrator.store import outages
from orchestrator.store.record import Record

SLOWEST_STEPS = 20
# The share of the wait after which a trial is shown as stalled.
SHOWN_AFTER = 0.2
# A silence that is no sign of anything: records are written only so often.
USUAL_SECONDS = 6.0
# A longer gap between two looks is the driver's own: it was suspended, or kept waiting.
LONGEST_LOOK_SECONDS = 5.0


class Watch:
    """Over one attempt at one trial."""

    def __init__(self, least_seconds: float, is_repeat: bool) -> None:
        self._least, self._factor = least_seconds, 2 if is_repeat else 1
        self._record: Record | None = None
        self.silent_seconds = 0.0

    def look(self, record: Record | None, seconds_since_last: float) -> None:
        if record == self._record and not outages.ongoing():  # Workers wait for the store.
            self.silent_seconds += min(seconds_since_last, LONGEST_LOOK_SECONDS)
        else:
            self._record, self.silent_seconds = record, 0.0

    @property
    def stalled(self) -> bool:
        return self.silent_seconds >= max(SHOWN_AFTER * self._far_above_a_step, USUAL_SECONDS)

    @property
    def overdue(self) -> bool:
        return self.silent_seconds >= self.limit

    @property
    def limit(self) -> float:
        """An action that has not run before, such as the first herding, may last a whole task."""
        record = self._record
        per_task = record.train_seconds / (len(record.accuracies) + 1) if record else 0
        return self._factor * max(self._far_above_a_step, per_task)

    @property
    def _far_above_a_step(self) -> float:
        slowest = self._record.slowest_seconds if self._record else 0
        return max(self._least, SLOWEST_STEPS * slowest)
