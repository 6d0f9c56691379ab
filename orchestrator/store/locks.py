"""One writer per folder. A dead writer's lock frees itself.

The lock is a lease that its holder keeps rewriting and a successor waits out. On a disk `flock`
comes first, and spares a successor on the same machine the wait. It is not enough alone: shared
disks may lack it, or keep each machine's locks to that machine.
"""

import errno
import fcntl
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from orchestrator.errors import BadInput, InUse, StorageError, Superseded
from orchestrator.store import outages
from orchestrator.store.location import Location

LOCK, LEASE_ON_DISK = ".lock", ".lease"
LEASE_SECONDS = 20.0
NO_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP}


@contextmanager
def locked(folder: Location, say: Callable[[str], None]) -> Iterator[Callable[[], None]]:
    """Yields a check that raises `Superseded` if the holder stalled and lost its lease."""
    with (
        _flock(folder) if folder.is_local else nullcontext(False) as flocked,
        _lease(folder, say, flocked) as check,
    ):
        yield check


def is_locked(folder: Location) -> bool:
    """Takes some seconds if a holder has died where `flock` cannot tell."""
    flocked = False
    if folder.is_local:
        try:
            with open((folder / LOCK).path) as file:
                flocked = _try_flock(file.fileno(), fcntl.LOCK_SH)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False
    lease = _doubtful_lease(folder, flocked)
    return lease is not None and _renewal(folder, lease, LEASE_SECONDS / 4) is not None


def _holder() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def _in_use(folder: Location, holder: str) -> InUse:
    return InUse(f"{folder} is in use by {holder}. Let it finish, stop it, or change --out.")


def _try_flock(descriptor: int, kind: int) -> bool:
    """Whether the disk has such locks. Raises `BlockingIOError` if this one is taken."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        return False
    return True


@contextmanager
def _flock(folder: Location) -> Iterator[bool]:
    try:
        os.makedirs(folder.path, exist_ok=True)
        descriptor = os.open((folder / LOCK).path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise BadInput(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        # A look from `is_locked` holds the lock for an instant, and so does a dying holder.
        for _ in range(20):
            with suppress(BlockingIOError):
                flocked = _try_flock(descriptor, fcntl.LOCK_EX)
                break
            time.sleep(0.05)
        else:
            lease = _lease_file(folder).read_json() or {}
            raise _in_use(folder, lease.get("holder", "another process"))
        yield flocked
    finally:
        os.close(descriptor)


@contextmanager
def _lease(
    folder: Location, say: Callable[[str], None], flocked: bool
) -> Iterator[Callable[[], None]]:
    file, released = _lease_file(folder), threading.Event()
    ours = {"token": secrets.token_hex(8), "holder": _holder()}
    ours |= {"flocked_on": socket.gethostname()} if flocked else {}
    renewed = 0.0

    def renew() -> None:
        nonlocal renewed
        now = time.time()
        file.write_json(ours | {"renewed": now})
        renewed = now

    def check() -> None:
        if time.time() - renewed > LEASE_SECONDS / 2 and not is_ours():
            raise Superseded(f"Another process has taken over {folder}.")

    def is_ours() -> bool:
        return (file.read_json() or {}).get("token") == ours["token"]

    def keep_renewing() -> None:
        while not released.wait(LEASE_SECONDS / 10):
            with suppress(StorageError, Superseded):
                if not is_ours():
                    return
                renew()

    try:
        _wait_out_lease(folder, say, flocked)
        renew()
    except StorageError as error:  # A disk that took the lock's file is merely full.
        raise error if folder.is_local else BadInput(str(error)) from None
    if not flocked:  # Of two that start together, the later writer keeps the lease.
        time.sleep(LEASE_SECONDS / 20)
    if not is_ours():
        raise _in_use(folder, "another process")
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    with outages.on_behalf_of(say, check):
        renewer.start()
        try:
            yield check
        finally:
            released.set()
            renewer.join()
            with suppress(StorageError, Superseded):
                if is_ours():
                    file.delete()


def _lease_file(folder: Location) -> Location:
    # Rewriting replaces a file, and a `flock` would stay behind with the old one.
    return folder / (LEASE_ON_DISK if folder.is_local else LOCK)


def _doubtful_lease(folder: Location, flocked: bool) -> dict[str, Any] | None:
    """The lease, unless our getting the `flock` shows that its holder is dead."""
    lease = _lease_file(folder).read_json()
    return None if flocked and lease and lease.get("flocked_on") == socket.gethostname() else lease


def _wait_out_lease(folder: Location, say: Callable[[str], None], flocked: bool) -> None:
    if lease := _doubtful_lease(folder, flocked):
        say(f"Waiting up to {LEASE_SECONDS:.0f} s to see whether {lease['holder']} is still alive.")
        if renewal := _renewal(folder, lease, LEASE_SECONDS):
            raise _in_use(folder, renewal["holder"])


def _renewal(folder: Location, first: dict[str, Any], seconds: float) -> dict[str, Any] | None:
    """Watch for one. The holder's clock and the store's may differ from ours, and are not read."""
    pause = LEASE_SECONDS / 40
    # Looks are counted, because nobody can renew in the time that an outage takes.
    for _ in range(round(seconds / pause)):
        time.sleep(pause)
        if (lease := _lease_file(folder).read_json()) != first:
            return lease
    return None
