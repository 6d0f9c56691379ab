"""Joins the lists of all splits, and takes from the folders what they leave open."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.streams.longtail import LongTail
from orchestrator.streams.source import refusal
from orchestrator.streams.sources.columns import Training
from orchestrator.streams.sources.files import Entry, Listing
from orchestrator.streams.sources.folders import Folders, NoClasses
from orchestrator.streams.sources.lists import Listed, ListReader, class_name
from orchestrator.streams.sources.roles import split_of
from orchestrator.streams.sources.splits import TRAINING, strictest
from orchestrator.streams.sources.survey import Survey
from orchestrator.streams.sources.tables import Table
from orchestrator.streams.sources.wording import Ambiguous, option, some


class Joiner:
    def __init__(
        self, survey: Survey, reader: ListReader, folders: Folders, recipe: LongTail
    ) -> None:
        self._survey, self._reader, self._folders, self._recipe = survey, reader, folders, recipe

    def join(
        self, lists: Mapping[str, Sequence[Table]], lookup: Table | None, named: Mapping[str, Path]
    ) -> Listing:
        read, training = list[Listed](), None
        if "train" not in lists:
            training = Training({str(entry.label) for entry in self._folders.labelled()})
        for split, tables in lists.items():
            for table in tables:
                asked = split != "train" or self._recipe.train_list
                marked = split if asked or split_of(table.file, self._survey) else None
                read.append(self._read(table, marked, training, table.file in named.values()))
            if split == "train":
                classes = {label for one in read for label in one.labelling.labels or ()}
                training = Training(classes, read[0].labelling.heading, tables[0].headings)
        entries = [entry for one in read for entry in one.entries]
        problems = [problem for one in read for problem in one.problems]
        if problems and "train" in lists and not any(one.split in TRAINING for one in entries):
            raise refusal(problems, skippable=False)
        if lookup:
            read.append(self._read(lookup, None, None, False))
            problems += read[-1].problems
            labels = {entry.path: entry.label for entry in read[-1].entries}
            entries = [replace(one, label=one.label or labels.get(one.path)) for one in entries]
        listed = self._labelled(self._with_splits(entries))
        more = self._unlisted(listed, named)
        hows = [one.how for one in read] + ([self._folders.describe(more)] if more else [])
        return Listing(listed + more, "; ".join(hows), problems=problems)

    def _read(self, table: Table, split: str | None, known: Training | None, asked: bool) -> Listed:
        try:
            return self._reader.read(table, split, known)
        except BadInput as error:
            without = option("ignore", self._survey.name(table.file))
            advice = f"\nTo do without that list, pass {without}." * (not asked)
            raise type(error)(f"{error}{advice}") from None

    def _with_splits(self, entries: Sequence[Entry]) -> list[Entry]:
        """A test folder counts, unless the lists draw a line of their own."""
        folders = Folders(self._folders.root, [entry.path for entry in entries], self._recipe)
        held = {entry.path for entry in entries if entry.split not in TRAINING}
        labels = {entry.path: entry.label for entry in entries if entry.split is None}
        return [
            replace(entry, split=strictest([entry.split, folders.split(entry.path)]))
            if entry.split is None or not held
            else replace(entry, label=entry.label or labels.get(entry.path))
            for entry in entries
            if entry.split or entry.path not in held
        ]

    def _labelled(self, entries: list[Entry]) -> list[Entry]:
        """Where a list has paths alone, the folder is the class."""
        train = [entry for entry in entries if entry.split in TRAINING]
        if not train:
            return self._as_in_folders(entries) if self._folders.images else entries
        bare = [entry.path for entry in entries if not entry.label]
        if not bare:
            return entries
        if any(entry.label for entry in train):
            labels = _as_in_training(bare, train, self._folders.root)
        else:
            paths = [entry.path for entry in entries if entry.status]
            folders = Folders(self._folders.root, paths, self._recipe)
            try:
                labels = {entry.path: str(entry.label) for entry in folders.labelled()}
            except NoClasses:
                raise NoClasses(
                    f"{train[0].line} has no label, and the listed images do not lie in class "
                    "folders. If a column holds the labels, pass --label-column."
                ) from None
        return [one if one.label else replace(one, label=labels.get(one.path)) for one in entries]

    def _as_in_folders(self, entries: list[Entry]) -> list[Entry]:
        """Training has the folders' names, which a test list may lack or give as numbers."""
        labels = {entry.path: entry.label for entry in self._folders.labelled()}
        classes = {label for path, label in labels.items() if self._folders.split(path) in TRAINING}
        spelt = {class_name(str(label)): label for label in classes}
        pairs = {(entry.label, labels.get(entry.path)) for entry in entries}
        if len(pairs) == len(dict(pairs)) == len({label for _, label in pairs if label}) > 1:
            spelt = {str(listed): label for listed, label in pairs} | spelt
        return [
            replace(
                one, label=spelt.get(one.label, one.label) if one.label else labels.get(one.path)
            )
            for one in entries
        ]

    def _unlisted(self, listed: Sequence[Entry], named: Collection[str]) -> list[Entry]:
        """The training images if no list has any, and the split folders that no list touches."""
        paths, folders = {entry.path for entry in listed if entry.label}, self._folders
        if not folders.images:
            return []
        taken = {folders.split(image) for image in folders.images if image in paths} | set(named)
        if not (train := [entry for entry in listed if entry.split in TRAINING]):
            return [
                entry
                for entry in folders.labelled()
                if entry.path not in paths and (entry.split in TRAINING or entry.split not in taken)
            ]
        more = []
        for split in sorted({"validation", "test"} - taken):
            images = [image for image in folders.images if folders.split(image) == split]
            if labels := _as_in_training(images, train, folders.root):
                more += [Entry(split, labels.get(image), image) for image in images]
            elif len(names := {image.parent.name for image in images}) > 1 and not names & {
                entry.path.parent.name for entry in train
            }:
                top = folders.split_folder(images[0])
                raise Ambiguous(
                    f"The folders in {top}, {some(sorted(names))}, are not the list's classes, "
                    f"{some(entry.label for entry in train)}. Rename them, or list their images.",
                    {option("ignore", top): "leaves them out"},
                )
        return more


def _as_in_training(images: Sequence[Path], train: Sequence[Entry], root: Path) -> dict[Path, str]:
    """By a folder that is named after a class, or whose namesake holds one class in training."""

    def names(folder: Path) -> list[str]:
        inside = folder.relative_to(root) if folder.is_relative_to(root) else Path(folder.name)
        return [class_name(name) for name in reversed(inside.parts)]

    held = defaultdict(set)
    for folder, label in {(entry.path.parent, str(entry.label)) for entry in train}:
        for name in names(folder):
            held[name].add(label)
    classes = {str(entry.label) for entry in train}
    meaning = {name: min(labels) for name, labels in held.items() if len(labels) == 1}
    if set(meaning.values()) != classes:
        meaning = {}
    meaning |= {name: name for name in classes if name not in held}
    by_folder = {
        folder: next((meaning[name] for name in names(folder) if name in meaning), None)
        for folder in {image.parent for image in images}
    }
    return {image: found for image in images if (found := by_folder[image.parent])}
