"""The streams that a model has learnt, and the one that it learns next, joined into one."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from orchestrator.errors import BadInput, StorageError
from orchestrator.store.location import Location
from orchestrator.store.manifest import Manifest, file_name
from orchestrator.store.record import Record
from orchestrator.streams.stream import RunData, Shard, Stream

BY_CLASS = ("classes", "train_counts", "held_out_counts", "validation_counts")
NAMES_SHOWN = 10


@dataclass(frozen=True)
class Leg:
    """So many of a stream's first tasks."""

    fingerprint: str
    tasks: int
    stream: Stream | None
    """None if it cannot be found."""
    path: str | None = None


@dataclass(frozen=True)
class Lineage:
    parent: Record
    earlier: list[Leg]
    stream: Stream
    """The one to learn. The parent may have begun it."""

    @classmethod
    def of(
        cls, parent: Record, stream: Stream, given: Sequence[Stream], places: Iterable[Location]
    ) -> "Lineage":
        """Earlier streams are those `given`, or are where the record says, or in `places`."""
        entries = parent.streams or [{"fingerprint": parent.fingerprint, "tasks": parent.tasks}]
        for one in given:
            if all(one.manifest.fingerprint != entry["fingerprint"] for entry in entries):
                raise BadInput(f"{one.location} is not a stream that the model has learnt.")
        new, classes = stream.manifest, parent.stream["classes"]
        if new.image_size != (size := parent.stream["image_size"]):
            raise BadInput(
                f"The model takes {size}-pixel images, and those of {stream.location} have "
                f"{new.image_size}. Build it with --image-size {size}."
            )
        begun = new.fingerprint == entries[-1]["fingerprint"]
        begun &= classes[-len(new.classes) :] == new.classes
        if begun and entries[-1]["tasks"] < len(new.task_sizes):
            entries = entries[:-1]
        else:
            _check_new(stream, classes[: sum(parent.stream["task_sizes"][: parent.tasks])])
        places = list(places)
        return cls(parent, [_find(entry, given, places) for entry in entries], stream)

    @property
    def earlier_tasks(self) -> int:
        return sum(leg.tasks for leg in self.earlier)

    @property
    def tasks_begun(self) -> int:
        """Those of `stream` that the parent has learnt."""
        return self.parent.tasks - self.earlier_tasks

    @cached_property
    def manifest(self) -> Manifest:
        old, new = Manifest(**self.parent.stream), self.stream.manifest
        if not self.earlier:
            return new
        sizes, test_counts = old.task_sizes[: self.earlier_tasks], list[int]()
        for leg, classes in self._classes():
            found = leg.stream.manifest.test_counts if leg.stream else [0] * len(classes)
            test_counts += found[: len(classes)]
        known, labels = sum(sizes), old.source_labels[: sum(sizes)]
        # With what is scored, so that one ID has one score.
        legs = [(leg.fingerprint, leg.tasks, leg.stream is not None) for leg in self.earlier]
        return replace(
            new,
            fingerprint=hashlib.sha256(repr([*legs, new.fingerprint]).encode()).hexdigest(),
            source=old.source if self.tasks_begun else f"{old.source}, then {new.source}",
            ratio=new.ratio if new.ratio == old.ratio else None,
            quick=old.quick or new.quick,
            pixel_range=new.pixel_range or old.pixel_range,
            task_sizes=sizes + new.task_sizes,
            source_labels=labels + [max(labels) + 1 + label for label in new.source_labels],
            test_counts=test_counts + new.test_counts,
            files={},
            **{name: getattr(old, name)[:known] + getattr(new, name) for name in BY_CLASS},
        )

    def entries(self, tasks: int) -> list[dict[str, Any]]:
        """`Record.streams` of a run that has so many tasks in all."""
        own = Leg(self.stream.manifest.fingerprint, tasks - self.earlier_tasks, self.stream)
        return [
            {"fingerprint": leg.fingerprint, "tasks": leg.tasks}
            | {"path": str(leg.stream.location) if leg.stream else leg.path}
            for leg in (*self.earlier, own)
        ]

    def notes(self) -> list[str]:
        notes = [
            f"The score leaves out {len(classes)} old classes ({_some(classes)}): their stream"
            f"{f', once at {leg.path},' * bool(leg.path)} was not found. --old-stream names it."
            for leg, classes in self._classes()
            if not leg.stream
        ]
        old, new = self.parent.stream.get("pixel_range"), self.stream.manifest.pixel_range
        if old and new and old != new:
            notes.append(f"Deep pixels were scaled by {old} before, and by {new} from now on.")
        return notes

    def verify(self) -> None:
        manifest = self.manifest
        if not any(manifest.test_counts[: sum(manifest.task_sizes[: self.parent.tasks + 1])]):
            self.stream.manifest.check_scorable("test")
        self.stream.verify()
        for leg in self.earlier:
            for task in range(leg.tasks):
                if leg.stream:
                    leg.stream.verified(file_name("test", task))

    def data(self) -> RunData:
        size, lost = self.manifest.image_size, np.zeros(0, np.int64)
        nothing = [Shard(np.zeros((0, size, size, 3), np.uint8), lost, lost.astype(bool))]
        own, tasks = RunData.scored_on("test", self.stream.shards), len(self.manifest.task_sizes)
        scored, known = list[_Place](), 0
        for leg, classes in self._classes():
            shards = leg.stream.shards("test") if leg.stream else nothing * leg.tasks
            scored += [(shards, task, known) for task in range(leg.tasks)]
            known += len(classes)
        new = range(tasks - self.earlier_tasks)
        train: list[_Place] = [(nothing, 0, 0)] * self.earlier_tasks
        return RunData(
            _Relabelled(train + [(own.train, task, known) for task in new]),
            _Relabelled(scored + [(own.scored, task, known) for task in new]),
        )

    def _classes(self) -> Iterator[tuple[Leg, list[str]]]:
        sizes, names = iter(self.parent.stream["task_sizes"]), iter(self.parent.stream["classes"])
        for leg in self.earlier:
            yield leg, list(itertools.islice(names, sum(itertools.islice(sizes, leg.tasks))))


_Place = tuple[Sequence[Shard], int, int]
"""A stream's shards, one of its tasks, and the classes that came before the stream."""


@dataclass(frozen=True)
class _Relabelled(Sequence[Shard]):
    """Asks for a shard only when it is needed, as a large stream is not held whole."""

    places: list[_Place]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> Shard:  # type: ignore[override]
        shards, task, known = self.places[index]
        return replace(shard := shards[task], labels=shard.labels.astype(np.int64) + known)


def _check_new(stream: Stream, known: Sequence[str]) -> None:
    if both := sorted(set(known) & set(stream.manifest.classes), key=known.index):
        raise BadInput(
            f"The model already knows these classes of {stream.location}: {_some(both)}. Build a "
            "stream without them, as with --classes, or rename them if they are other classes."
        )


def _find(entry: dict[str, Any], given: Sequence[Stream], places: Sequence[Location]) -> Leg:
    def candidates() -> Iterator[Stream | None]:
        yield from given
        with suppress(BadInput, StorageError):
            yield Stream.find(Location.of(entry["path"])) if entry.get("path") else None
        for place in places:
            with suppress(StorageError):
                for name in place.names():
                    with suppress(BadInput, StorageError, TypeError):  # Anything may lie there.
                        yield Stream.find(place / name)

    wanted = entry["fingerprint"]
    found = next((one for one in candidates() if one and one.manifest.fingerprint == wanted), None)
    return Leg(wanted, entry["tasks"], found, entry.get("path"))


def _some(names: Sequence[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + f" and {more:,} more" * (more > 0)
