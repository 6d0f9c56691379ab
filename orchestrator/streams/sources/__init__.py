"""Surveys a source, and then decides how it is read."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Protocol

from orchestrator.errors import BadInput
from orchestrator.store.location import Location
from orchestrator.streams.in_memory import InMemory
from orchestrator.streams.longtail import NAMED_SOURCES, LongTail
from orchestrator.streams.source import Source
from orchestrator.streams.sources import arrays, cifar_archive, named, objects, parquet
from orchestrator.streams.sources.decision import Decision
from orchestrator.streams.sources.files import Listing
from orchestrator.streams.sources.folders import NoClasses
from orchestrator.streams.sources.labelled import Assembler, assemble
from orchestrator.streams.sources.packed import Packed, splits_of_files
from orchestrator.streams.sources.splits import TRAINING, mark, tells_of_splits
from orchestrator.streams.sources.survey import Survey, is_clutter, is_ignored, is_image
from orchestrator.streams.sources.tables import LIST_TYPES
from orchestrator.streams.sources.wording import Ambiguous, option, some

PACKED = (".parquet", ".npz")
ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar")


class Reading(Protocol):
    def marks(self) -> Iterator[bytes]:
        """These change when the source does."""

    def load(self, assembler: Assembler = assemble) -> Source: ...


def load_source(recipe: LongTail) -> Source:
    if recipe.source in NAMED_SOURCES:
        return named.load_digits() if recipe.source == "digits" else named.load_cifar(recipe.source)
    return find_reading(recipe).load()


def find_reading(recipe: LongTail, for_training: bool = True) -> Reading:
    if isinstance(recipe.source, InMemory):
        reading: Reading = objects.reading(recipe, for_training)
    else:
        reading = _on_disk(Location.of(recipe.source), recipe, for_training)
    if for_training:
        _refuse_no_training(reading)
    return reading


def _on_disk(place: Location, recipe: LongTail, for_training: bool) -> Reading:
    if not ((is_file := place.is_file()) or place.names()):
        raise BadInput(
            f"{place} is empty or does not exist. The data is a folder, a list, a Parquet or .npz "
            f"file, a built stream, or one of the names {', '.join(NAMED_SOURCES)}."
        )
    if for_training:
        _refuse_test_split(place, is_file)
    elif not is_file and len(names := [one for one in place.names() if not is_clutter(one)]) == 1:
        place = place / names[0] if mark(names[0]).plain and "." not in names[0] else place
    if is_file and _type(place.name) in PACKED:
        others = _twins(place, "test", "validation") if for_training else []
        if twins := [one for one in others if not is_ignored(one, recipe.named("ignore"))]:
            readings = {
                option("data", place.parent): "reads all",
                option("ignore", *twins): "reads it alone",
            }
            raise Ambiguous(f"{place} has other splits beside it: {some(twins)}.", readings)
        return _packed(place.parent, {place.name: None}, recipe, [])
    if not place.is_local:
        if not (names := [*_remote_files(place, "", recipe)]):
            raise BadInput(
                f"{place} has no Parquet file, and is not a finished stream. Image files must be "
                "on a disk: build there, with --out as a URI."
            )
        return _packed(place, splits_of_files(place, names), recipe, [])
    path = Path(place.path)
    if archive := cifar_archive.find(path):
        return cifar_archive.Archive(archive, recipe.label_column)
    survey = Survey(path.parent if is_file else path, recipe.named("ignore"))
    if is_file:
        _refuse_archives([path])
        return _listing(survey, path, recipe)
    return _in_folder(place, survey, recipe)


def _in_folder(place: Location, survey: Survey, recipe: LongTail) -> Reading:
    names = [survey.name(file) for file in survey.files if _type(file.name) in PACKED]
    tables = [name for name in names if _type(name) == ".parquet"]
    if recipe.train_list or not names:
        if not (survey.images or recipe.train_list or recipe.image_root):
            _refuse_archives(survey.files)
        return _listing(survey, None, recipe)
    if survey.images:
        packed = [name for name in tables if parquet.holds_images(place / name)]
        if tables and not packed:
            return _listing(survey, None, recipe)
        listing = None
        with suppress(BadInput if packed else NoClasses):
            listing = _listing(Survey(survey.root, [*survey.ignore, *packed]), None, recipe)
        if listing and not packed:
            return listing
        if listing:
            tops = dict.fromkeys(Path(survey.name(image)).parts[0] for image in survey.images)
            readings = {option("ignore", *tops): "reads Parquet"}
            readings[option("ignore", *packed)] = f"reads {listing.how}"
            raise Ambiguous(f"{place} holds images both as files and in {some(packed)}.", readings)
    files = splits_of_files(place, tables or names)
    others = [survey.name(file) for file in survey.files if _type(file.name) in PACKED + LIST_TYPES]
    unused = [name for name in others if name not in files and tells_of_splits(Path(name).stem)]
    if unused and set(files.values()) <= set(TRAINING):
        raise Ambiguous(
            f"{some(unused)} in {place} may give a split, but cannot be read with {some(files)}.",
            {option("ignore", *unused): "does without them"},
        )
    loose = [survey.name(image) for image in survey.images]
    notes = [f"left out: image files: {len(loose):,}, such as {some(loose)}"] * bool(loose)
    return _packed(place, files, recipe, notes)


def _listing(survey: Survey, file: Path | None, recipe: LongTail) -> Listing:
    listing = Decision(survey, file, recipe).listing()
    # Files outside a subset, such as ImageNet's other 900 classes, are then never looked at.
    wanted = set(recipe.named("classes"))
    if wanted and wanted <= {entry.label for entry in listing.entries}:
        listing.entries = [entry for entry in listing.entries if entry.label in wanted]
    return listing


def _packed(
    place: Location, files: dict[str, str | None], recipe: LongTail, notes: list[str]
) -> Packed:
    read = arrays.read if _type(next(iter(files))) == ".npz" else parquet.Reader()
    return Packed(place, files, read, recipe, notes)


def _remote_files(place: Location, below: str, recipe: LongTail) -> Iterator[str]:
    for name in (place / below if below else place).names():
        path = f"{below}/{name}".lstrip("/")
        if is_clutter(name) or is_image(name) or is_ignored(path, recipe.named("ignore")):
            continue
        if _type(name) == ".parquet":
            yield path
        elif not (place / path).is_file():
            yield from _remote_files(place, path, recipe)


def _refuse_no_training(reading: Reading) -> None:
    if isinstance(reading, Packed) and set(reading.files.values()).isdisjoint(TRAINING):
        raise BadInput(f"{reading.place} has no training file, only {some(reading.files)}.")
    splits = {entry.split for entry in reading.entries} if isinstance(reading, Listing) else set()
    if splits and splits.isdisjoint(TRAINING):
        raise BadInput(
            f"The data has no training image, only {some(sorted(map(str, splits)))} ones."
        )


def _refuse_test_split(place: Location, is_file: bool) -> None:
    """People call any folder test, so that counts only beside its train."""
    for part in (place, place.parent)[: 1 + is_file]:
        if mark(PurePosixPath(part.name).stem).split == "test":
            if twins := _twins(part, "train"):
                raise Ambiguous(
                    f"{part} is the test split of {twins[0]}, and is never trained on.",
                    {option("data", part.parent): "reads both"},
                )
            if is_file and part is place:
                raise BadInput(f"{part} is named as a test split. To train on it, rename it.")


def _twins(place: Location, *splits: str) -> list[str]:
    """The neighbours whose names differ from its own by a split alone."""
    own = mark(PurePosixPath(place.name).stem)
    wanted = [(split, own.rest) for split in splits if own.split not in (None, *splits)]
    names = (
        [name for name in place.parent.names() if _type(name) == _type(place.name)]
        if wanted
        else []
    )
    return [name for name in names if mark(PurePosixPath(name).stem) in wanted]


def _refuse_archives(files: list[Path]) -> None:
    if found := [file for file in files if _type(file.name) in ARCHIVES]:
        raise BadInput(f"{found[0]} is an archive. Unpack it, and pass the folder.")


def _type(name: str) -> str:
    return PurePosixPath(name).suffix.lower()
