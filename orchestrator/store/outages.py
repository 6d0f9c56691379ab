"""Waits for an object store that is away, so that an outage pauses work and does not end it."""

import re
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

LONGEST_SECONDS = 15 * 60.0
PAUSE_SECONDS = 1.0
# Arrow tells these from a refusal, such as of a wrong key, only in its message.
PASSING = re.compile(
    r"AWS Error (NETWORK_CONNECTION|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|SLOW_DOWN|THROTTLING"
    r"|REQUEST_TIMEOUT|UNKNOWN \(HTTP status (5\d\d|429)\))"
    r"|Status\((UNAVAILABLE|DEADLINE_EXCEEDED)"
)


@dataclass(frozen=True)
class _Writer:
    say: Callable[[str], None] = lambda line: print(line, file=sys.stderr)
    check_lock: Callable[[], None] = lambda: None


class _Store:
    """What the threads of this process know of one store."""

    def __init__(self) -> None:
        self.reached = self.given_up = False
        self.outages = 0
        self.waiting, self._away_since, self._mutex = 0, 0.0, threading.Lock()

    @contextmanager
    def awaited(self, cause: str) -> Iterator[float]:
        """Yields the deadline. An outage lasts until every request that it held up is through."""
        with self._mutex:
            self.waiting += 1
            if self.waiting == 1:
                self._away_since = time.monotonic()
                self.outages += 1
                limit = f"{LONGEST_SECONDS / 60:.0f} minutes"
                _writers[-1].say(f"The store is away ({cause}). Waiting for up to {limit}.")
        try:
            yield self._away_since + LONGEST_SECONDS
        finally:
            with self._mutex:
                self.waiting -= 1
                seconds = time.monotonic() - self._away_since
                last = not self.waiting
        if last:
            _writers[-1].say(f"The store is back after {seconds:.0f} s.")


_stores: defaultdict[str, _Store] = defaultdict(_Store)
_writers = [_Writer()]


def patiently(uri: str, request: Callable[[], T], changes: bool = False) -> T:
    """Repeat the request while the store is away. One that never answered may be a mistake."""
    store, deadline = _stores[uri], None
    with ExitStack() as stack:
        while True:
            try:
                answer = request()
                break
            except OSError as error:
                cause = PASSING.search(str(error))
                if not cause or not store.reached or store.given_up:
                    raise
                deadline = deadline or stack.enter_context(store.awaited(cause[0]))
                if time.monotonic() >= deadline:
                    store.given_up = True  # Or each step of the clean-up would wait as long.
                    raise
            time.sleep(PAUSE_SECONDS)
            if changes:  # Others may have reached the store meanwhile, and taken over.
                _writers[-1].check_lock()
    store.reached = True
    store.given_up &= not changes
    return answer


def ongoing() -> bool:
    """Whether a request of this process is waiting. A lock's holder makes one every few seconds."""
    return any(store.waiting for store in list(_stores.values()))


def count() -> int:
    """The outages that this process has met."""
    return sum(store.outages for store in list(_stores.values()))


@contextmanager
def on_behalf_of(say: Callable[[str], None], check_lock: Callable[[], None]) -> Iterator[None]:
    """Tell a lock's holder of outages, and send no delayed change once it has lost the lock."""
    _writers.append(writer := _Writer(say, check_lock))
    try:
        yield
    finally:
        _writers.remove(writer)
