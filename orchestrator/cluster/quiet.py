"""Keeps Ray's output off the terminal, without hiding that it has died."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from orchestrator.errors import StorageError
from orchestrator.store.location import Location


@contextmanager
def output_into(log: Location) -> Iterator[None]:
    """Collect what Ray prints. Much of it comes from native code, past `logging` and `sys`."""

    def point(targets: list[int]) -> None:
        for descriptor, stream in enumerate((sys.stdout, sys.stderr), 1):
            with suppress(OSError):  # A full disk must not keep the terminal from coming back.
                stream.flush()
            os.dup2(targets[descriptor - 1], descriptor)

    originals = [os.dup(1), os.dup(2)]
    with tempfile.TemporaryFile() as file:
        point([file.fileno()] * 2)
        try:
            yield
        finally:
            point(originals)
            file.seek(0)
            with suppress(StorageError):
                log.write(file.read())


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
