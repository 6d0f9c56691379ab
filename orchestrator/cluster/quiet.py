"""Keeps Ray's output off the terminal, without hiding that it has died."""

import logging
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import BinaryIO

from orchestrator.errors import Unfinished
from orchestrator.store.location import Location

UPLOAD_SECONDS = 2.0


@contextmanager
def output_into(log: Location) -> Iterator[None]:
    """Collect what Ray prints. Much of it comes from native code, past `logging` and `sys`."""

    def point(targets: list[int]) -> None:
        for descriptor, stream in enumerate((sys.__stdout__, sys.__stderr__), 1):
            with suppress(OSError, AttributeError):  # A full disk must not keep the terminal away.
                stream.flush()  # type: ignore[union-attr]
            os.dup2(targets[descriptor - 1], descriptor)

    with ExitStack() as stack:
        file = stack.enter_context(_kept_current(log))
        originals = [os.dup(1), os.dup(2)]
        for descriptor in originals:
            stack.callback(os.close, descriptor)
        point([file.fileno()] * 2)
        stack.callback(point, originals)
        # A notebook's streams do not go through those descriptors.
        stack.enter_context(redirect_stdout(sys.__stdout__))
        stack.enter_context(redirect_stderr(sys.__stderr__))
        for name in ("ray", "ray.data"):  # Their handlers hold the stream that they were born with.
            for handler in logging.getLogger(name).handlers:
                if isinstance(handler, logging.StreamHandler):
                    stack.callback(handler.setStream, handler.stream)
                    handler.setStream(sys.__stderr__)
        yield


@contextmanager
def _kept_current(log: Location) -> Iterator[BinaryIO]:
    """So that the log outlives a killed driver. An object store gets a copy now and then."""
    if log.is_local:
        log.write(b"")
        with open(log.path, "ab") as file:
            yield file
        return

    def upload() -> None:
        sent, last = -1, False
        while not last:
            last = done.wait(UPLOAD_SECONDS)
            if (size := os.fstat(spool.fileno()).st_size) != sent:
                with suppress(Unfinished):
                    log.write(os.pread(spool.fileno(), size, 0))
                    sent = size

    with tempfile.TemporaryFile() as spool:
        done, uploader = threading.Event(), threading.Thread(target=upload, daemon=True)
        uploader.start()
        try:
            yield spool
        finally:
            done.set()
            uploader.join()


@contextmanager
def last_words(message: str) -> Iterator[Callable[[], None]]:
    """Have a helper print this if we die inside the block: a Ray that loses its node just exits.

    Yields a way to call the helper off.
    """
    command = ["sh", "-c", 'read -r never; printf "%s\\n" "$0" >&2', message]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as helper:
        try:
            yield helper.kill
        finally:
            helper.kill()
