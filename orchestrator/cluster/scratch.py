"""A launch's temporary folder. One that a killed driver left goes at the next launch."""

import fcntl
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from orchestrator.errors import BadInput

PREFIX, SHORT_PARENT = "lt-", "/tmp"
# A socket's path has at most 103 bytes on macOS and 107 on Linux, of which Ray's part takes 64.
LONGEST_FOR_SOCKETS = 36


def scratch_folder() -> AbstractContextManager[Path]:
    return _folder_in(Path(os.environ.get("RAY_TMPDIR") or SHORT_PARENT).absolute())


@contextmanager
def short_path(folder: Path) -> Iterator[Path]:
    """A name for the folder that leaves room for those of Ray's sockets. Its files stay put."""
    if len(bytes(folder)) <= LONGEST_FOR_SOCKETS:
        yield folder
        return
    with _folder_in(Path(SHORT_PARENT)) as short:
        (link := short / "ray").symlink_to(folder)
        yield link


@contextmanager
def _folder_in(parent: Path) -> Iterator[Path]:
    # A shared disk may not share its locks, so each host judges only its own folders.
    mark = f".scratch-of-{os.getuid()}-on-{socket.gethostname()}"
    for found in parent.glob(f"{PREFIX}*/"):
        with suppress(OSError), open(found / mark, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(found)
    try:
        parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise BadInput(
            f"Cannot make a temporary folder in {parent}: {error.strerror}. "
            "Set RAY_TMPDIR to a folder with a short path that you can write to."
        ) from None
    with folder as name, open(Path(name, "unmarked"), "wb") as held:
        with suppress(OSError):  # On a disk without locks it stays unmarked, and is never judged.
            fcntl.flock(held, fcntl.LOCK_EX)
            os.rename(held.name, Path(name, mark))
        yield Path(name)
