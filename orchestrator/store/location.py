"""A folder or file, on a disk or in an object store."""

import functools
import hashlib
import io
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from pyarrow import ArrowException, NativeFile, fs

from orchestrator.errors import BadInput, StorageError
from orchestrator.store import outages

T = TypeVar("T")

PARTIAL = ".partial"
BLOCK_BYTES = 2**23


@dataclass(frozen=True)
class Location:
    root: str
    """The URI that names the file system, or "" for the local one."""
    path: str

    @classmethod
    def of(cls, text: str | os.PathLike[str]) -> "Location":
        text = os.fspath(text)
        if "://" not in text:
            return cls("", os.path.abspath(os.path.expanduser(text)))
        try:
            filesystem, path = _open_uri(text)
        except (ArrowException, OSError) as error:
            raise BadInput(f"Cannot use {text}: {error}") from None
        return cls("" if filesystem.type_name == "local" else text, path.rstrip("/"))

    def __truediv__(self, name: str) -> "Location":
        return Location(self.root, f"{self.path}/{name}")

    def __str__(self) -> str:
        # Without the URI's credentials and options, which may be secret.
        return f"{self.root.partition('://')[0]}://{self.path}" if self.root else self.path

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.root, self.path.rpartition("/")[0])

    @property
    def is_local(self) -> bool:
        return not self.root

    @property
    def filesystem(self) -> fs.FileSystem:
        return _open_uri(self.root)[0] if self.root else fs.LocalFileSystem()

    def is_file(self) -> bool:
        return self._ask("look at", lambda: self.filesystem.get_file_info(self.path)).is_file

    def names(self) -> list[str]:
        """What is in this folder, sorted; nothing if it is missing."""

        def listed() -> list[str]:
            if self.is_local:  # Arrow fails a listing when a file is renamed under it.
                return os.listdir(self.path) if os.path.isdir(self.path) else []
            found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
            return [info.base_name for info in found]

        return sorted(self._ask("list", listed))

    def read(self) -> bytes | None:
        def content() -> bytes | None:
            try:
                with self.filesystem.open_input_stream(self.path, compression=None) as file:
                    return file.read()
            except (FileNotFoundError, NotADirectoryError):
                return None

        return self._ask("read", content)

    @contextmanager
    def reading(self) -> Iterator[BinaryIO]:
        """For a file that may be too large to hold."""
        file = self._ask("read", lambda: self.filesystem.open_input_file(self.path))
        with self._explained("read"), file:
            yield file if self.is_local else cast(BinaryIO, _PatientReader(self.root, file))

    def sha256(self) -> str | None:
        if not self.is_file():
            return None
        digest = hashlib.sha256()
        with self.reading() as file:
            while block := file.read(BLOCK_BYTES):
                digest.update(block)
        return digest.hexdigest()

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        """For a file that may be too large to hold. Unlike `write`, it can leave a part behind."""
        with self._explained("write"):
            if not self.is_local:  # An upload that an outage cuts must start again.
                with tempfile.TemporaryFile() as spool:
                    yield spool
                    self._change("write", lambda: self._upload(spool))
                return
            os.makedirs(self.parent.path, exist_ok=True)
            with open(self.path, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())

    def read_json(self, newest_format: int | None = None) -> dict[str, Any] | None:
        """One of our JSON files, or None if it is missing or cut short."""
        try:
            content = json.loads(self.read() or b"")
        except ValueError:
            return None
        if newest_format is not None:
            check_format(self, content, newest_format)
        return content

    def write(self, data: bytes, permit: Callable[[], None] = lambda: None) -> None:
        """Replace the file, whole or not at all. `permit` is the last chance to refuse."""

        def replace() -> None:
            if self.is_local:
                _write_and_rename(Path(self.path), data, permit)
            else:
                permit()
                self._upload(io.BytesIO(data))

        self._change("write", replace)

    def write_json(self, content: Mapping[str, Any]) -> None:
        self.write(encode_json(content))

    def write_sealed(self, data: bytes) -> None:
        """With a checksum, for what is only a copy of work and may be done again."""
        self.write(data + hashlib.sha256(data).digest())

    def read_sealed(self) -> bytes | None:
        """None if the file is missing or damaged."""
        content = self.read() or b""
        data, checksum = content[:-32], content[-32:]
        return data if hashlib.sha256(data).digest() == checksum else None

    def delete(self) -> None:
        """Remove the file or the whole folder, if it is there."""

        def remove() -> None:
            with suppress(FileNotFoundError):
                if self.filesystem.get_file_info(self.path).type == fs.FileType.Directory:
                    self.filesystem.delete_dir(self.path)
                else:
                    self.filesystem.delete_file(self.path)

        self._change("delete", remove)

    def delete_partial_files(self) -> None:
        for name in self.names():
            if name.startswith(".") and name.endswith(PARTIAL):
                (self / name).delete()

    def move_folder(self, target: "Location") -> None:
        """In an object store the source stays whole until the copy is, so it can be repeated."""

        def rename() -> None:
            target.delete()
            os.makedirs(os.path.dirname(target.path), exist_ok=True)
            os.rename(self.path, target.path)

        def copy() -> None:
            found = self.filesystem.get_file_info(fs.FileSelector(self.path, recursive=True))
            for path in sorted(info.path for info in found if info.is_file):
                self.filesystem.copy_file(path, target.path + path[len(self.path) :])

        self._change("move", rename if self.is_local else copy)
        self.delete()

    def _upload(self, source: BinaryIO) -> None:
        source.seek(0)
        with self.filesystem.open_output_stream(self.path, compression=None) as file:
            shutil.copyfileobj(source, file, BLOCK_BYTES)

    def _ask(self, verb: str, request: Callable[[], T]) -> T:
        with self._explained(verb):
            return outages.patiently(self.root, request)

    def _change(self, verb: str, request: Callable[[], None]) -> None:
        with self._explained(verb):
            outages.patiently(self.root, request, changes=True)

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"Cannot {verb} {self}: {error.strerror or error}.") from error


class _PatientReader(io.BufferedIOBase):
    """A file in an object store, each of whose reads rides out an outage."""

    def __init__(self, store: str, file: NativeFile) -> None:
        self._store, self._file = store, file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int | None = -1) -> bytes:
        # Arrow moves on in the file only once a read has succeeded.
        count = None if size is None or size < 0 else size
        return outages.patiently(self._store, lambda: self._file.read(count))


def encode_json(content: Mapping[str, Any]) -> bytes:
    """One line per field, which keeps files with long lists short and readable."""
    lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in content.items()]
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def check_format(file: Location, content: object, newest: int) -> None:
    found = content.get("format") if isinstance(content, dict) else None
    if not isinstance(found, int):
        raise BadInput(f"{file} was not written by this program.")
    if found > newest:
        raise BadInput(f"{file} has format {found}; this version reads up to {newest}. Upgrade it.")


@functools.cache
def _open_uri(uri: str) -> tuple[fs.FileSystem, str]:
    if uri.startswith("s3://"):  # A small file then costs one request instead of three.
        uri += ("&" if "?" in uri else "?") + "allow_delayed_open=true"
    return fs.FileSystem.from_uri(uri)


def _write_and_rename(path: Path, data: bytes, permit: Callable[[], None]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        permit()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
