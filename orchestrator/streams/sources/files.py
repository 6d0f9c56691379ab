"""From labelled image files to a source."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from orchestrator.streams.source import Source
from orchestrator.streams.sources.labelled import Assembler, assemble
from orchestrator.streams.sources.survey import composed
from orchestrator.streams.sources.wording import option


@dataclass(frozen=True)
class Entry:
    split: str | None
    """None if nothing marks it."""
    label: str | None
    path: Path
    line: str = ""
    """The list and line that name it."""

    @property
    def where(self) -> str:
        return f"{self.path} ({self.line})" if self.line else str(self.path)

    @property
    def list_name(self) -> str:
        return self.line.rpartition(", line ")[0]

    @cached_property
    def status(self) -> os.stat_result | None:
        try:
            status = self.path.stat()
        except (OSError, ValueError):
            return None
        return status if stat.S_ISREG(status.st_mode) else None


@dataclass
class Listing:
    entries: list[Entry]
    how: str
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def marks(self) -> Iterator[bytes]:
        """Image files count by their size and time."""
        yield repr(self.problems).encode()
        for entry in self.entries:
            status = entry.status and (entry.status.st_size, entry.status.st_mtime_ns)
            yield ascii((entry.split, entry.label, entry.path.name, status)).encode()

    def load(self, assembler: Assembler = assemble) -> Source:
        """Rows are sorted by name, so neither a list's order nor the file system's matters."""
        problems, missing, repeats = list(self.problems), [], 0
        seen, spare = dict[object, Entry](), set[str]()
        for entry in self.entries:
            if entry.status is None:
                missing.append(f"{entry.where}: no such file")
                continue
            identity = entry.status.st_ino and (entry.status.st_dev, entry.status.st_ino)
            first = seen.setdefault(identity or entry.path.resolve(), entry)
            if (first.split or "train") != (entry.split or "train"):
                problems.append(f"{entry.where} is in both splits: it is also {first.where}")
                spare |= {one.list_name for one in (first, entry) if one.split == "validation"}
            elif first.label != entry.label:
                problems.append(f"{entry.where} has two labels: it is also {first.where}")
            else:
                repeats += first is not entry
        problems += [
            f"To do without {one}, pass {option('ignore', one)}." for one in sorted(spare) if one
        ]
        entries = sorted(seen.values(), key=_name_order)
        source = assembler(
            [entry.split for entry in entries],
            [entry.label for entry in entries],
            lambda row: entries[row].path,
            lambda row: entries[row].where,
        )
        repeated = [f"left out: {repeats:,} repeats of a file in its class"] * (repeats > 0)
        return replace(
            source,
            notes=[*self.notes, *repeated, f"read from {self.how}", *source.notes],
            problems=[*problems, *source.problems],
            missing=missing,
        )


def _name_order(entry: Entry) -> tuple[str, ...]:
    path = entry.path
    return tuple(map(composed, (entry.label or "", str(path.parent), path.stem, path.suffix)))
