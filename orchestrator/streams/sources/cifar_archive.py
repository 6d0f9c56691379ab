"""The CIFAR files that torchvision leaves on disk, packed or unpacked."""

import hashlib
import io
import pickle
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.errors import BadInput, unknown
from orchestrator.streams.source import Pool, Source

PLACES = {
    "cifar100": ("cifar-100-python", "cifar-100-python.tar.gz"),
    "cifar10": ("cifar-10-batches-py", "cifar-10-python.tar.gz"),
}
TRAIN = ("train", *(f"data_batch_{number}" for number in range(1, 6)))
TEST, META = ("test", "test_batch"), ("meta", "batches.meta")
ARRAY_MAKERS = ("_reconstruct", "ndarray", "dtype", "_frombuffer")


class _ArraysOnly(pickle.Unpickler):
    """The files are pickles, which could otherwise run any code."""

    def find_class(self, module: str, name: str) -> Any:
        is_array = module.partition(".")[0] == "numpy" and name in ARRAY_MAKERS
        if not (is_array or (module, name) == ("_codecs", "encode")):
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return super().find_class(module, name)


@dataclass(frozen=True)
class Archive:
    path: Path
    label_column: str | None

    def marks(self) -> Iterator[bytes]:
        return (hashlib.sha256(data).digest() for data in _read(self.path).values())

    def load(self, assembler: object = None) -> Source:
        """Its splits come assembled."""
        return _load(self.path, self.label_column)


def find(path: Path) -> Path | None:
    if path.name.endswith(".tar.gz") or any((path / name).is_file() for name in META):
        return path
    present = (
        [path / name for name in names if (path / name).exists()] for names in PLACES.values()
    )
    found = [forms[0] for forms in present if forms]
    if len(found) > 1:
        raise BadInput(f"{path} holds two data sets. Pass {found[0]} or {found[1]}.")
    return found[0] if found else None


def _read(path: Path) -> dict[str, bytes]:
    wanted = (*TRAIN, *TEST, *META)
    if path.is_dir():
        return {name: (path / name).read_bytes() for name in wanted if (path / name).is_file()}
    try:
        with tarfile.open(path) as archive:
            return {
                name: file.read()
                for member in archive
                if (name := Path(member.name).name) in wanted and member.isfile()
                if (file := archive.extractfile(member))
            }
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise BadInput(f"Cannot read the archive {path}: {error}") from None


def _load(path: Path, label_column: str | None) -> Source:
    files = _read(path)
    if not files.keys() & set(META):
        raise BadInput(f"{path} is an archive, and not CIFAR's. Unpack it, and pass the folder.")
    kinds = ("fine_label", "coarse_label") if "meta" in files else ("label",)
    if (kind := label_column or kinds[0]) not in kinds:
        raise unknown("label column", kind, kinds)

    def content(name: str) -> dict[str, Any]:
        return _ArraysOnly(io.BytesIO(files[name]), encoding="latin1").load()

    def pool(names: tuple[str, ...]) -> Pool:
        parts = [content(name) for name in names]
        pixels = np.concatenate([part["data"] for part in parts]).reshape(-1, 3, 32, 32)
        labels = np.concatenate([part[f"{kind}s"] for part in parts]).astype(np.int64)
        return Pool(labels, lambda row: pixels[row].transpose(1, 2, 0))

    train, test, meta = (one[:1] if "meta" in files else one[1:] for one in (TRAIN, TEST, META))
    try:
        return Source(content(meta[0])[f"{kind}_names"], pool(train), pool(test))
    except (KeyError, ValueError, TypeError, EOFError, pickle.UnpicklingError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise BadInput(f"{path} is not a whole CIFAR archive: {cause}.") from None
