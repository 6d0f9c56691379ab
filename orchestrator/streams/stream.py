"""A built stream, and the decoded shards that runs train on."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow.parquet as pq

from orchestrator.errors import BadInput
from orchestrator.store.location import Location, check_format
from orchestrator.store.manifest import FORMAT, MANIFEST, Manifest, file_name
from orchestrator.streams.images import decode_pngs
from orchestrator.streams.lazy import Prefetched
from orchestrator.streams.plan import Plan, Split, rows_by_class
from orchestrator.streams.source import Pool, Spool

HELD_WHOLE_BYTES = 2**31
"""A split that decodes to more than this is read task by task."""


@dataclass(frozen=True)
class Shard:
    """One task of one split, in order."""

    images: np.ndarray
    labels: np.ndarray
    held_out: np.ndarray

    def without_held_out(self) -> "Shard":
        if not self.held_out.any():
            return self
        kept = ~self.held_out
        return Shard(self.images[kept], self.labels[kept], self.held_out[kept])


@dataclass(frozen=True)
class RunData:
    """All that a run is given: what it trains on and what it is scored on, by task."""

    train: Sequence[Shard]
    scored: Sequence[Shard]

    @classmethod
    def scored_on(cls, split: str, shards: Callable[[str], Sequence[Shard]]) -> "RunData":
        train = shards("train")
        if split == "validation" and isinstance(train, Prefetched):
            train = Prefetched(partial(train.read, with_held_out=False), len(train))  # type: ignore[call-arg]
        elif split == "validation":
            train = [shard.without_held_out() for shard in train]
        return cls(train, shards(split))


@dataclass(frozen=True)
class Stream:
    location: Location
    manifest: Manifest

    @classmethod
    def find(cls, location: Location) -> "Stream | None":
        content = (location / MANIFEST).read_json()
        if not isinstance(content, dict) or "fingerprint" not in content:
            return None
        check_format(location / MANIFEST, content, FORMAT)
        return cls(location, Manifest(**content))

    @classmethod
    def open(cls, location: Location) -> "Stream":
        if stream := cls.find(location):
            return stream
        raise BadInput(
            f"{location} is not a stream: it has no readable {MANIFEST}. "
            "Make one with python -m orchestrator.build."
        )

    def verified(self, name: str) -> Location:
        file = self.location / name
        if (found := file.sha256()) != self.manifest.files[name]:
            raise BadInput(
                f"{file} is {'missing' if found is None else 'altered or damaged'}. "
                f"Delete {self.location} and build the stream again."
            )
        return file

    def verify(self) -> None:
        for name in self.manifest.files:
            self.verified(name)

    def images(self, split: str) -> int:
        return sum(getattr(self.manifest, f"{split}_counts"))

    def is_large(self, split: str) -> bool:
        return self.images(split) * 3 * self.manifest.image_size**2 > HELD_WHOLE_BYTES

    def shard(self, split: str, task: int, with_held_out: bool = True) -> Shard:
        with self._parquet(split, task) as file:
            labels, held_out = _columns(file)
            kept = with_held_out | ~held_out
            images = itertools.compress(itertools.chain.from_iterable(_row_groups(file)), kept)
            pixels = decode_pngs(images, int(kept.sum()), self.manifest.image_size)
        return Shard(pixels, labels[kept], held_out[kept])

    def shards(self, split: str) -> Sequence[Shard]:
        """Decode a split in this process: now or, if it is large, as it is asked for."""
        read, tasks = partial(self.shard, split), len(self.manifest.task_sizes)
        return Prefetched(read, tasks) if self.is_large(split) else list(map(read, range(tasks)))

    def examples(self, label: int, count: int) -> np.ndarray:
        """A class's first training images."""
        task = bisect.bisect_right([*itertools.accumulate(self.manifest.task_sizes)], label)
        with (self.location / file_name("train", task)).reading() as opened:
            file, found = pq.ParquetFile(opened), list[bytes]()
            for group in range(file.num_row_groups):
                rows = np.flatnonzero(file.read_row_group(group, ["label"])[0].to_numpy() == label)
                if len(rows) and len(found) < count:
                    found += file.read_row_group(group, ["image"])[0].take(rows[:count]).to_pylist()
        return decode_pngs(found[:count], len(found[:count]), self.manifest.image_size)

    def as_plan(self) -> Plan:
        manifest, held_out = self.manifest, {}

        def as_split(split: str) -> Split:
            spool, columns = Spool(), []
            for task in range(len(manifest.task_sizes)):
                with self._parquet(split, task) as file:
                    columns.append(_columns(file))
                    for images in _row_groups(file):
                        spool.add(images)
            labels, held_out[split] = map(np.concatenate, zip(*columns, strict=True))
            pool = Pool(labels, spool.__getitem__)
            return Split(pool, rows_by_class(labels, len(manifest.classes)))

        return Plan(
            classes=manifest.classes,
            source_labels=manifest.source_labels,
            task_sizes=manifest.task_sizes,
            train=as_split("train"),
            validation=as_split("validation"),
            test=as_split("test"),
            held_out=np.flatnonzero(held_out["train"]),
            order_seed=manifest.order_seed,
        )

    @contextmanager
    def _parquet(self, split: str, task: int) -> Iterator[pq.ParquetFile]:
        with self.verified(file_name(split, task)).reading() as file:
            yield pq.ParquetFile(file)


def _columns(file: pq.ParquetFile) -> tuple[np.ndarray, np.ndarray]:
    table = file.read(["label", "held_out"])
    return table["label"].to_numpy(), table["held_out"].to_numpy()


def _row_groups(file: pq.ParquetFile) -> Iterator[list[bytes]]:
    for group in range(file.num_row_groups):
        yield file.read_row_group(group, ["image"], use_threads=False)[0].to_pylist()
