"""What lies in a folder, before anything is made of it."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.store.manifest import MANIFEST, UNDER_CONSTRUCTION
from orchestrator.streams.images import EXTENSIONS

CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "lost+found")


class Survey:
    """Walks the folder once, and only when asked: a list may lie among other data sets."""

    def __init__(self, root: Path, ignore: Sequence[str] = ()) -> None:
        self.root, self.ignore = root, ignore
        self.empty_folders: list[Path] = []

    @cached_property
    def files(self) -> list[Path]:
        """At any depth, through links, without hidden ones."""
        return list(self._walk(self.root, ()))

    @cached_property
    def images(self) -> list[Path]:
        return [file for file in self.files if is_image(file.name)]

    @cached_property
    def stems(self) -> frozenset[str]:
        return frozenset(composed(file.stem) for file in self.images)

    def name(self, path: Path) -> str:
        """As options and messages give it."""
        return str(path).removeprefix(os.path.join(self.root, ""))

    def children(self, folder: Path) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as listing:
                found = {entry.name: entry for entry in listing}
        except OSError as error:
            raise BadInput(f"Cannot list {folder}: {error.strerror}.") from None
        # A stream that was built inside its own source. Its preview is no image of a class.
        built = UNDER_CONSTRUCTION in found or {MANIFEST, "validation"} <= found.keys()
        if built and folder != self.root:
            return []
        self.empty_folders += [folder] * (not found)
        return [
            found[name]
            for name in sorted(found)
            if not is_clutter(name)
            if not (self.ignore and is_ignored(self.name(folder / name), self.ignore))
        ]

    def _walk(self, folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        if (real := folder.resolve()) not in above:
            for entry in self.children(folder):
                path = folder / entry.name
                yield from self._walk(path, (*above, real)) if entry.is_dir() else [path]


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER


def is_ignored(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in EXTENSIONS


def without_extension(name: str) -> str:
    return os.path.splitext(name)[0] if is_image(name) else name


def composed(name: str) -> str:
    """macOS stores an accented letter as two characters, and keyboards type one."""
    return unicodedata.normalize("NFC", name)
