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

    def __init__(self, owns_process: bool = True) -> None:
        """A command's process is ended if it does not stop in time. A caller's never is."""
        self.signal = 0
        self.before_forced_exit: Callable[[], None] = lambda: None
        self._deferred, self._handled, self._owns_process = False, False, owns_process
        if owns_process:
            self._stderr = os.dup(2)
            wakeups, writer = os.pipe()
            os.set_blocking(writer, False)
            signal.set_wakeup_fd(writer)
            threading.Thread(target=self._watchdog, args=(wakeups,), daemon=True).start()
        self.listen()

    def requested(self) -> bool:
        return self.signal != 0

    def listen(self) -> None:
        """Install the handlers; again after starting Ray, which replaces them."""
        for number in SIGNALS * _in_main_thread():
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
        if not self._deferred if first else not self._owns_process:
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


@contextmanager
def borrowed_signals() -> Iterator[Stop]:
    """For a call from Python: once the work is saved, the caller's own handler gets the signal."""
    numbers = (*SIGNALS, signal.SIGUSR1) * _in_main_thread()  # Tune takes the last for itself.
    theirs = {number: signal.getsignal(number) for number in numbers}
    stop = Stop(owns_process=False)
    try:
        yield stop
    except BaseException:
        if not stop.requested():  # A signal surfaces as all kinds of errors.
            raise
    finally:
        for number, handler in theirs.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if stop.requested():
        signal.raise_signal(stop.signal)
        raise KeyboardInterrupt


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def how_to_resume() -> str:
    return f"To resume, repeat the command:\n  {shlex.join(sys.orig_argv)}"
