"""What the folders of a set of images say about their splits and classes."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.streams.longtail import LongTail
from orchestrator.streams.sources.files import Entry
from orchestrator.streams.sources.splits import Parts, split_folders, strictest, words
from orchestrator.streams.sources.survey import composed
from orchestrator.streams.sources.wording import Ambiguous, option, some

Placed = Mapping[Parts, Parts]
"""For each folder, the parts of its path that may name a class."""


class NoClasses(BadInput):
    """The folders have no reading at all."""


class Folders:
    def __init__(self, root: Path, images: Sequence[Path], recipe: LongTail) -> None:
        self.images, self._recipe = images, recipe
        folders = dict.fromkeys(os.path.dirname(image) for image in images)
        common = Path(os.path.commonpath([*folders] or [str(root)]))
        self.root = root if common.is_relative_to(root) else common
        self._parts = {one: Path(one).relative_to(self.root).parts for one in folders}
        self._marks = split_folders(self._parts.values(), recipe.named("classes"))
        self._splits = {parts: strictest(marks.values()) for parts, marks in self._marks.items()}

    def split(self, image: Path) -> str | None:
        return self._splits[self._folder(image)]

    def split_folder(self, image: Path) -> str:
        return self._split_folder(self._folder(image))

    def labelled(self) -> list[Entry]:
        """The images that lie in a class folder."""
        if not self._entries:
            raise self._no_classes()
        return self._entries

    def describe(self, entries: Sequence[Entry] = ()) -> str:
        folders = {self._folder(entry.path) for entry in entries or self._entries}
        wrapper = os.path.commonpath(["/".join(parts) for parts in folders])
        places = {self._split_folder(parts) or wrapper or "." for parts in folders}
        return "class folders" + f" in {some(sorted(places))}" * (places != {"."})

    def refuse_doubtful(self) -> None:
        """A folder such as test, with no classes of its own, that lies among the classes."""
        labels = self._labels
        homes = {parts[:-1] for parts, label in labels.items() if _name(parts[-1]) == label}
        for parts, marks in self._marks.items():
            if parts not in labels and len(parts) - 1 in marks and parts[:-1] in homes:
                raise Ambiguous(
                    f"{self.root.joinpath(*parts)} could be a class, or a split without labels.",
                    {
                        option("ignore", "/".join(parts)): "leaves it out",
                        option("classes", *sorted({*labels.values(), parts[-1]})): "keeps it",
                    },
                )

    @cached_property
    def _entries(self) -> list[Entry]:
        labels = self._labels
        found = ((image, self._folder(image)) for image in self.images)
        return [Entry(self._splits[at], labels[at], image) for image, at in found if at in labels]

    def _folder(self, image: Path) -> Parts:
        return self._parts[os.path.dirname(image)]

    def _no_classes(self) -> BadInput:
        folders = sorted("/".join(parts) or "." for parts in self._marks)
        tops = sorted({parts[0] for parts in self._marks if parts})
        found = f"Its images lie in {some(folders)}" if folders else "It has no images"
        as_classes = f" If those are classes, pass {option('classes', *tops)}." * (len(tops) > 1)
        return NoClasses(
            f"{self.root} has neither two class folders to train on nor a list with labels, such "
            f"as train.csv, and is not a finished stream. {found}.{as_classes}"
        )

    @cached_property
    def _labels(self) -> dict[Parts, str]:
        by_split = defaultdict[str | None, dict[Parts, Parts]](dict)
        for parts, marks in self._marks.items():
            rest = tuple(_name(name) for depth, name in enumerate(parts) if depth not in marks)
            by_split[self._splits[parts]][parts] = rest
        unmarked = by_split.pop(None, {})
        marked = "train" in by_split
        known = self._recipe.named("classes")
        train = _unwrapped(by_split.pop("train") if marked else unmarked, known)
        if not train:
            return {}
        self._refuse_rivals(train)
        level = self._recipe.class_level or self._only_level(train)
        names = {name for rest in train.values() for name in (rest[0], _at_level(rest, level))}
        others = [_unwrapped(placed, names) for placed in by_split.values()]
        for placed in others:
            self._refuse_rivals(placed)
        labels = {
            parts: _at_level(rest, level)
            for placed in (train, *others)
            for parts, rest in placed.items()
        }
        if marked:
            self._refuse_unused(unmarked, set(labels.values()))
        return labels

    def _split_folder(self, parts: Parts) -> str:
        return "/".join(parts[: max(self._marks[parts], default=-1) + 1])

    def _refuse_rivals(self, placed: Placed) -> None:
        """train_1 and train_2 are parts of one split, but train and train_small are two."""
        kinds = defaultdict(set)
        for parts in placed:
            if marks := self._marks[parts]:
                kinds[words(parts[max(marks)])].add(self._split_folder(parts))
        if len(kinds) > 1:
            every = set[str]().union(*kinds.values())
            readings = {
                option("ignore", *sorted(every - one)): f"reads {some(sorted(one))}"
                for one in kinds.values()
            }
            raise Ambiguous(f"{self.root} has several folders for one split.", readings)

    def _only_level(self, train: Placed) -> str:
        below = defaultdict[str, set[Parts]](set)
        for rest in train.values():
            below[rest[0]] |= {rest[1:]} - {()}
        nested = [name for name, subfolders in below.items() if len(subfolders) > 1]
        if not nested:
            return "1"
        levels = [*map(str, range(1, max(map(len, train.values())) + 1)), "all"]
        readings = {
            option("class-level", level): some(_at_level(rest, level) for rest in train.values())
            for level in levels
        }
        parts, rest = next(pair for pair in train.items() if pair[1][0] == nested[0])
        top = parts[: [*map(_name, parts)].index(rest[0]) + 1]
        readings[option("data", self.root.joinpath(*top))] = "that folder alone"
        raise Ambiguous(f"The classes in {self.root} could be folders of several levels.", readings)

    def _refuse_unused(self, unmarked: Placed, classes: Collection[str]) -> None:
        for parts, rest in unmarked.items():
            if depths := [depth for depth, name in enumerate(rest) if name in classes]:
                folder = "/".join(parts[: depths[0]] or parts)
                raise Ambiguous(
                    f"{self.root / folder} holds images of the classes, but its name gives no "
                    "split. Rename it to val or test, or move its images into a split.",
                    {option("ignore", folder): "leaves it out"},
                )


def _unwrapped(placed: Placed, classes: Collection[str]) -> Placed:
    """Without the folders that all share, as Images/ is. A lone folder is only a known class."""
    while True:
        placed = {parts: rest for parts, rest in placed.items() if rest}
        tops = {rest[0] for rest in placed.values()}
        if len(tops) != 1 or tops.pop() in classes:
            return placed
        placed = {parts: rest[1:] for parts, rest in placed.items()}


def _at_level(rest: Parts, level: str | int) -> str:
    return "/".join(rest) if level == "all" else rest[: int(level)][-1]


def _name(folder: str) -> str:
    """Bytes that are not UTF-8 are spelt out, so that two such names never become one class."""
    return composed(folder.encode(errors="surrogateescape").decode(errors="backslashreplace"))
