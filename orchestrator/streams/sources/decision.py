"""Decides how a folder of images is read: by its lists, by its class folders, or by both."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.store.manifest import SPLITS
from orchestrator.streams.longtail import LongTail
from orchestrator.streams.sources import roles
from orchestrator.streams.sources.files import Entry, Listing
from orchestrator.streams.sources.folders import Folders
from orchestrator.streams.sources.joining import Joiner
from orchestrator.streams.sources.lists import ListReader
from orchestrator.streams.sources.splits import TRAINING, mark, tells_of_splits
from orchestrator.streams.sources.survey import Survey, is_image
from orchestrator.streams.sources.tables import Table
from orchestrator.streams.sources.wording import Ambiguous, option, some

USUAL_LISTS = ("train", "training")
"""Lists of these names count, whatever the folders say."""


class Decision:
    """`file` is the list that the source names, if it names no folder."""

    def __init__(self, survey: Survey, file: Path | None, recipe: LongTail) -> None:
        self._survey, self._file, self._recipe = survey, file, recipe
        root = recipe.image_root and self._beside(recipe.image_root)
        self._images = Survey(root, survey.ignore) if root else survey
        self._reader = ListReader(survey, self._images, recipe)
        self._folders = Folders(self._images.root, [] if file else self._images.images, recipe)

    def listing(self) -> Listing:
        options = {split: getattr(self._recipe, f"{split}_list") for split in SPLITS}
        named = {split: self._beside(name) for split, name in options.items() if name}
        named = ({"train": self._file} if self._file else {}) | named
        given = {split: roles.given_table(file, self._images) for split, file in named.items()}
        others = [file for file in self._neighbours() if file not in named.values()]
        found = roles.find_lists(others, self._images)
        lists, lookup = roles.choose_lists(given, [*filter(self._may_label, found)], self._survey)
        if lists:
            joiner = Joiner(self._survey, self._reader, self._folders, self._recipe)
            listing = joiner.join(lists, lookup, named)
            if "train" in lists and not self._is_settled(lists["train"][0], named):
                listing = self._against_folders(listing, lists)
        else:
            listing = Listing(self._folders.labelled(), self._folders.describe())
        read = {table.file for tables in lists.values() for table in tables}
        read |= {lookup.file} if lookup else set()
        unread = [file for file in others if file not in read and not is_image(file.name)]
        strange = sorted(set(unread) - {table.file for table in found})
        if not lists:
            self._folders.refuse_doubtful()
            strange = [file for file in strange if file.parent not in self._class_folders]
        else:  # The labels are settled, but a test split may be hidden.
            unsplit = all(entry.split in TRAINING for entry in listing.entries)
            strange = [file for file in strange if unsplit and tells_of_splits(file.stem)]
        roles.refuse_unread(strange, self._survey, len(listing.entries))
        listing.notes += self._left_out(listing, unread, bool(lists))
        return listing

    def _beside(self, given: str) -> Path:
        path, root = Path(given).expanduser(), self._survey.root
        return root / path if (root / path).exists() else path.absolute()

    def _neighbours(self) -> list[Path]:
        """Of a named list, only those that could be its other splits."""
        if not self._file:
            return self._survey.files
        families = ("", mark(self._file.stem).rest)
        files = [Path(one) for one in self._survey.children(self._survey.root) if one.is_file()]
        marks = {file: mark(file.stem) for file in files}
        held = {file: rest for file, (split, rest) in marks.items() if split not in TRAINING}
        return [file for file, rest in held.items() if rest in families]

    @cached_property
    def _by_folders(self) -> list[Entry]:
        """Nothing, unless the folders have one reading."""
        with suppress(BadInput):
            return self._folders.labelled()
        return []

    @cached_property
    def _class_folders(self) -> Collection[Path]:
        classes = defaultdict(set)
        for folder, label in {entry.path.parent: entry.label for entry in self._by_folders}.items():
            for above in (folder, *folder.parents):
                classes[above].add(label)
        return {folder for folder, labels in classes.items() if len(labels) == 1}

    def _may_label(self, table: Table) -> bool:
        """Not a form for submissions, which has one label, nor the boxes in a class's folder."""
        if mark(table.file.stem).split:
            return True
        with suppress(BadInput):
            labelling = self._reader.labelling(table)
            if labelling.splits or labelling.labels:
                return bool(labelling.splits) or len(set(labelling.labels or ())) > 1
        return table.file.parent not in self._class_folders

    def _is_settled(self, train: Table, named: Collection[str]) -> bool:
        asked = "train" in named or self._recipe.label_column or self._recipe.image_column
        usual = train.file.stem.lower() in USUAL_LISTS and train.file.parent == self._survey.root
        return bool(asked or usual or not self._by_folders)

    def _against_folders(self, listing: Listing, lists: Mapping[str, Sequence[Table]]) -> Listing:
        """Lists give way to class folders that say the same, and count if they say more."""
        listed = {entry.path: entry for entry in listing.entries if entry.label}
        pairs = [(entry, listed[entry.path]) for entry in self._by_folders if entry.path in listed]
        names = {(one.label, other.label) for one, other in pairs}
        agree = len(names) == len(dict(names)) == len({label for _, label in names})
        files = [self._survey.name(table.file) for tables in lists.values() for table in tables]
        if agree and len(pairs) == len(self._by_folders):
            same = all((one.split or "train") == (other.split or "train") for one, other in pairs)
            if same and len(pairs) == len(listed) and not listing.problems:
                how = f"{self._folders.describe()}, which agree with {some(files)}"
                return Listing(self._by_folders, how)
            return listing
        chosen = " ".join(
            option(f"{split}-list", self._survey.name(tables[0].file))
            for split, tables in lists.items()
        )
        if any(len(tables) > 1 for tables in lists.values()):
            chosen = option("label-column", self._reader.labelling(lists["train"][0]).heading)
        raise Ambiguous(
            f"{self._survey.root} can be read by {some(files)}, or by its class folders.",
            {
                chosen: _outline(listing.entries),
                option("ignore", *files): _outline(self._by_folders),
            },
        )

    def _left_out(self, listing: Listing, unread: Sequence[Path], by_lists: bool) -> list[str]:
        used, name = {entry.path for entry in listing.entries}, self._images.name
        if self._file:  # Its neighbours may be other data sets, so look only where it points.
            homes = {path.parent for path in used}
            near = (
                Path(one) for home in homes if home.is_dir() for one in self._images.children(home)
            )
            images = sorted(file for file in near if is_image(file.name))
        else:
            images = self._images.images
        unused = [Path(name(image)).parts for image in images if image not in used]
        places = some(parts[0] + "/" * (len(parts) > 1) for parts in unused)
        kind = "that no list labels" if by_lists else "outside the class folders"
        notes = [f"images {kind}: {len(unused):,}, in {places}"] * bool(unused)
        by_type = Counter(file.suffix.lower() or "none" for file in unread)
        examples = {file.suffix.lower() or "none": file for file in unread}
        for end, count in sorted(by_type.items()):
            beside = self._survey.name(examples[end])
            shown = f", such as {beside}" * (examples[end].parent not in self._class_folders)
            notes.append(f"files of type {end}: {count:,}{shown}")
        if empty := self._images.empty_folders:
            notes.append(f"empty folders: {some(map(name, empty))}")
        return [f"left out: {note}" for note in notes]


def _outline(entries: Sequence[Entry]) -> str:
    counts = Counter(entry.label for entry in entries if entry.split in TRAINING)
    return "trains on " + some(f"{label} ({count:,})" for label, count in counts.items())
