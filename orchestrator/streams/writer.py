"""Writes a stream. The manifest comes last, so a stream either exists whole or not at all."""

import hashlib
import io
import itertools
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.errors import BadInput, StorageError
from orchestrator.store.location import Location
from orchestrator.store.locks import LOCK, locked
from orchestrator.store.manifest import (
    MANIFEST,
    PREVIEW,
    SPLITS,
    UNDER_CONSTRUCTION,
    Manifest,
    file_name,
)
from orchestrator.streams.decoding import Decoder
from orchestrator.streams.draft import Draft
from orchestrator.streams.source import refusal
from orchestrator.streams.stream import Stream

ROW_GROUP_BYTES = 2**25
SCHEMA = pa.schema(
    {
        "task": pa.int32(),
        "position": pa.int64(),  # For other readers, which may keep no order.
        "label": pa.int64(),
        "held_out": pa.bool_(),
        "image": pa.large_binary(),
    }
)
FORM = {"schema": SCHEMA, "compression": "none", "use_dictionary": False, "write_statistics": False}
Opener = Callable[[str], AbstractContextManager[BinaryIO | None]]


def build_stream(
    origin: Draft | Stream, out: Location, say: Callable[[str], None], decode: Decoder | None = None
) -> Stream:
    """Write a draft, or copy a stream, into a folder that the user named."""
    refuse_foreign_folder(out)
    decode = decode or Decoder()
    with locked(out, say):
        existing = Stream.find(out)
        if existing is None:
            return write_stream(origin, out, decode)
        wanted, old = origin.manifest, existing.manifest
        if isinstance(origin, Draft) and _outline(wanted) == _outline(old):
            wanted = _encode(origin, decode, lambda name: nullcontext())
        if (wanted.fingerprint, wanted.classes) != (old.fingerprint, old.classes):
            raise BadInput(
                f"{out} holds a different stream, which runs may depend on. "
                "Delete it, or change --out."
            )
        existing.verify()
        say(f"{out} already holds this stream.")
        return existing


def _outline(manifest: Manifest) -> tuple[object, ...]:
    return manifest.classes, manifest.train_counts, manifest.task_sizes, manifest.image_size


def write_stream(origin: Draft | Stream, out: Location, decode: Decoder) -> Stream:
    """The caller holds the lock, and knows that the folder is ours."""
    with _under_construction(out):
        if isinstance(origin, Stream):
            manifest = origin.manifest
            for name in manifest.files:
                with origin.verified(name).reading() as old, (out / name).writing() as new:
                    shutil.copyfileobj(old, new, 2**23)
        else:
            manifest = _encode(origin, decode, lambda name: (out / name).writing())
        (out / MANIFEST).write_json(asdict(manifest))
    return Stream(out, manifest)


def refuse_foreign_folder(out: Location) -> None:
    names = out.names()
    if UNDER_CONSTRUCTION in names or Stream.find(out):
        return
    if others := [name for name in names if name != LOCK and not name.startswith(".")]:
        raise BadInput(f"{out} holds other files, such as {others[0]}. Choose an empty folder.")


@contextmanager
def _under_construction(out: Location) -> Iterator[None]:
    def clear() -> None:
        for name in (MANIFEST, PREVIEW, *SPLITS):
            (out / name).delete()
        out.delete_partial_files()

    (out / UNDER_CONSTRUCTION).write(b"")
    clear()
    try:
        yield
    except BaseException:
        with suppress(StorageError):
            clear()
            (out / UNDER_CONSTRUCTION).delete()
        raise
    (out / UNDER_CONSTRUCTION).delete()


def _encode(draft: Draft, decode: Decoder, open_file: Opener) -> Manifest:
    """Goes on past an unreadable image, so that one message can name them all."""
    plan, size, files, problems = draft.plan, draft.manifest.image_size, {}, []
    parts = [(split, task) for split in SPLITS for task in range(len(plan.task_sizes))]
    pools = {split: getattr(plan, split).pool for split in SPLITS}
    items = [
        pools[part[0]].item(row) for part in parts for row in plan.task_rows(*part)[0].tolist()
    ]
    fingerprint = hashlib.sha256(repr((size, plan.task_sizes)).encode())
    trained, twins = set[bytes](), Counter[str]()
    group_rows = max(1, min(1024, ROW_GROUP_BYTES // (3 * size**2)))
    with closing(decode(items, size, draft.manifest.pixel_range)) as decoded:
        for split, task in parts:
            name = file_name(split, task)
            rows, labels = plan.task_rows(split, task)
            held_out = np.isin(rows, plan.held_out) & (split == "train")
            fingerprint.update(repr((name, labels.tolist(), held_out.tolist())).encode())
            with (
                open_file(name) as file,
                pq.ParquetWriter(sink := _Hashing(file), **FORM) as writer,
            ):
                for start in range(0, len(rows), group_rows):
                    places = np.arange(start, min(start + group_rows, len(rows)))
                    images = list(itertools.islice(decoded, len(places)))
                    for row, image in zip(rows[places].tolist(), images, strict=True):
                        if image.error:
                            problems.append(f"{pools[split].where(row)}: {image.error}")
                        fingerprint.update(image.pixels)
                        mark = hashlib.sha256(image.png).digest()
                        trained.update([mark] * (split == "train"))
                        twins[split] += pools[split] is not pools["train"] and mark in trained
                    columns = [np.full(len(places), task), places, labels[places], held_out[places]]
                    if not problems:
                        writer.write_table(
                            pa.table([*columns, [one.png for one in images]], schema=SCHEMA)
                        )
            files[name] = sink.digest.hexdigest()
    if problems:
        raise refusal(sorted(problems), skippable=True)
    notes = [
        f"{one} images whose pixels equal a training image's: {n:,}" for one, n in (+twins).items()
    ]
    notes = list(dict.fromkeys(draft.manifest.notes + notes))
    return replace(draft.manifest, fingerprint=fingerprint.hexdigest(), files=files, notes=notes)


class _Hashing(io.RawIOBase):
    """Passes what is written on to a file, if there is one."""

    def __init__(self, file: BinaryIO | None) -> None:
        self._file, self.digest = file, hashlib.sha256()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.digest.update(data)
        if self._file is not None:
            self._file.write(data)
        return len(data)
