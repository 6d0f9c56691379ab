"""Ctrl-C and SIGTERM: save, say how to resume, and be gone within half a minute."""

import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

import psutil

GRACE_SECONDS = 25
SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException):
    """Work was stopped on request. Like KeyboardInterrupt, no `except Exception` catches it."""


class Stop:
    """Raises `Interrupted` on a signal, or, inside `deferred`, only notes it."""

    def __init__(self) -> None:
        self.signal = 0
        self.before_forced_exit: Callable[[], None] = lambda: None
        self._deferred = False
        self._stderr = os.dup(2)
        wakeups, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)
        threading.Thread(target=self._watchdog, args=(wakeups,), daemon=True).start()
        self._handled = False
        self.listen()

    def requested(self) -> bool:
        return self.signal != 0

    def listen(self) -> None:
        """Install the handlers; again after starting Ray, which replaces them."""
        for number in SIGNALS:
            signal.signal(number, self._handle)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        outer, self._deferred = self._deferred, True
        try:
            yield
        finally:
            self._deferred = outer

    def farewell(self) -> int:
        os.write(self._stderr, f"Stopped. {how_to_resume()}\n".encode())
        return 128 + self.signal

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.signal = self.signal or number
        first, self._handled = not self._handled, True
        if first and not self._deferred:
            raise Interrupted

    def _watchdog(self, wakeups: int) -> None:
        # The main thread may be stuck in native code, a long indivisible action or an outage.
        while (number := os.read(wakeups, 1)[0]) not in SIGNALS:
            pass
        self.signal = self.signal or number
        time.sleep(GRACE_SECONDS)
        self.before_forced_exit()
        for child in psutil.Process().children(recursive=True):  # Ray's agents would linger.
            with suppress(psutil.Error):
                child.kill()
        os._exit(self.farewell())


def how_to_resume() -> str:
    return f"To resume, repeat the command:\n  {shlex.join(sys.orig_argv)}"
