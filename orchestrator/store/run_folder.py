"""A run's files, written so that neither a kill nor a leftover process can damage them.

Whoever opens the folder takes the next launch number, and only the highest launch may write.
Checkpoints are immutable and named by launch, cursor and checksum; the highest valid one wins.
"""

import hashlib
import re
import secrets
from collections.abc import Iterator, Sequence

from orchestrator.errors import BadInput, StorageError, Superseded, whole_number
from orchestrator.store.location import Location, encode_json
from orchestrator.store.record import LOG, RECORD, Record, read_record

CHECKPOINTS, MODELS = "checkpoints", "models"
LAUNCH_NAME = re.compile(r"\.launch-(\d{6})-[0-9a-f]+")
CHECKPOINT_NAME = re.compile(r"\d{6}-\d{5}-\d{3}-\d{10}-[0-9a-f]{16}\.pt")
MAX_LOG_BYTES = 2**20


class RunFolder:
    def __init__(self, location: Location) -> None:
        self.location = location
        earlier = self._launches()
        self._launch = 1 + max((int(name.split("-")[1]) for name in earlier), default=0)
        self._marker = f".launch-{self._launch:06d}-{secrets.token_hex(4)}"
        (location / self._marker).write(b"")
        for name in earlier:
            (location / name).delete()
        # An earlier launch that passed its check before now loses the file it is about to rename.
        location.delete_partial_files()
        (location / CHECKPOINTS).delete_partial_files()
        (location / MODELS).delete_partial_files()
        self._log = (location / LOG).read() or b""
        self._log_written = True
        self._last_good: str | None = None

    def log(self, text: str) -> None:
        """Add to the log, which is stored with the next record."""
        self._log = (self._log + text.encode(errors="replace"))[-MAX_LOG_BYTES:]
        self._log_written = False

    def write_record(self, record: Record) -> None:
        if not self._log_written:
            self.write(LOG, self._log)
            self._log_written = True
        self.write(RECORD, encode_json(vars(record)))

    def end(self, record: Record) -> None:
        self.log(f"{record.status}{f': {record.error}' if record.error else ''}\n")
        self.write_record(record)
        if record.finished:
            tidy(self.location, record)

    def write(self, name: str, data: bytes) -> None:
        try:
            (self.location / name).write(data, permit=self._check_owner)
        except StorageError:
            self._check_owner()
            raise

    def add_checkpoint(self, cursor: Sequence[int], data: bytes) -> None:
        """Keep this one and the last good one, in case this one is later found damaged."""
        task, phase, step = cursor
        name = f"{self._launch:06d}-{task:05d}-{phase:03d}-{step:010d}-{_checksum(data)}.pt"
        self.write(f"{CHECKPOINTS}/{name}", data)
        for old in checkpoint_names(self.location):
            if old < name and old != self._last_good:
                (self.location / CHECKPOINTS / old).delete()
        self._last_good = name

    def keep_model(self, task: int, data: bytes) -> None:
        """The checkpoint after a task, counted from 1."""
        earlier, name = _kept_names(self.location, task), f"task-{task:05d}-{_checksum(data)}.pt"
        self.write(f"{MODELS}/{name}", data)
        for old in set(earlier) - {name}:
            (self.location / MODELS / old).delete()

    def checkpoints(self) -> Iterator[tuple[Location, bytes | None]]:
        for file, data in read_checkpoints(self.location):
            self._last_good = file.name if data else self._last_good
            yield file, data

    def _launches(self) -> list[str]:
        return [name for name in self.location.names() if LAUNCH_NAME.fullmatch(name)]

    def _check_owner(self) -> None:
        if self._launches()[-1:] != [self._marker]:
            raise Superseded(f"Another process has taken over {self.location}.")


def checkpoint_names(run: Location) -> list[str]:
    return [name for name in (run / CHECKPOINTS).names() if CHECKPOINT_NAME.fullmatch(name)]


def read_checkpoints(run: Location) -> Iterator[tuple[Location, bytes | None]]:
    """Newest first, with None for the content of a damaged one."""
    for name in reversed(checkpoint_names(run)):
        file = run / CHECKPOINTS / name
        yield file, _read_intact(file)


def read_model(run: Location, task: int | None = None) -> tuple[Location, bytes]:
    """The checkpoint with the model after a task, counted from 1; by default, after the last."""
    record = read_record(run / RECORD)
    if record is None:
        raise BadInput(f"{run} is not a run: it has no readable {RECORD}.")
    task = record.tasks if task is None else whole_number("task", task, 1, record.tasks)
    files = [run / MODELS / name for name in _kept_names(run, task)]
    if task == record.tasks and _ends_with_model(record):
        files += [run / CHECKPOINTS / name for name in checkpoint_names(run)[-1:]]
    elif task > len(record.accuracies) or (task == record.tasks and record.status != "completed"):
        raise BadInput(f"{run} has no finished model: its status is {record.status}.")
    elif not files and record.split != "test":
        raise BadInput(f"{run} is a search trial, which keeps no model. Use a final run.")
    elif not files:
        raise BadInput(f"{run} did not keep its model after task {task}. Train with --keep-models.")
    for file in files:
        if data := _read_intact(file):
            return file, data
    raise BadInput(f"The model in {run} is missing or damaged.")


def tidy(run: Location, record: Record) -> None:
    """Of a finished run's checkpoints, only a final run's last is needed: it holds the model."""
    names = checkpoint_names(run)
    for name in names[:-1] if _ends_with_model(record) else names:
        (run / CHECKPOINTS / name).delete()


def _ends_with_model(record: Record) -> bool:
    return record.status == "completed" and record.split == "test"


def _kept_names(run: Location, task: int) -> list[str]:
    return [name for name in (run / MODELS).names() if name.startswith(f"task-{task:05d}-")]


def _read_intact(file: Location) -> bytes | None:
    data = file.read()
    return data if data and file.name.endswith(f"-{_checksum(data)}.pt") else None


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
