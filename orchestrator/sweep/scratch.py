"""A launch's temporary folder. One that a killed driver left goes at the next launch."""

import fcntl
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PREFIX = "lt-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    # Not $TMPDIR: Ray's sockets go in here, and their paths must stay under 107 bytes.
    parent = Path(os.environ.get("RAY_TMPDIR", "/tmp"))
    # A shared disk may not share its locks, so each host judges only its own folders.
    mark = f".scratch-of-{os.getuid()}-on-{socket.gethostname()}"
    for found in parent.glob(f"{PREFIX}*/"):
        with suppress(OSError), open(found / mark, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(found)
    with (
        tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent, ignore_cleanup_errors=True) as name,
        open(Path(name, "unmarked"), "wb") as held,
    ):
        with suppress(OSError):  # On a disk without locks it stays unmarked, and is never judged.
            fcntl.flock(held, fcntl.LOCK_EX)
            os.rename(held.name, Path(name, mark))
        yield Path(name)
