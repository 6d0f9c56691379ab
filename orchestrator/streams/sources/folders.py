"""Class folders: under train/ and test/, or with no split."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.streams.images import EXTENSIONS
from orchestrator.streams.manifest import MANIFEST, UNDER_CONSTRUCTION
from orchestrator.streams.sources.files import TEST_NAMES, TRAIN_NAMES, Entry, Listing, composed

CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "@eadir")


def read(root: Path) -> Listing:
    listing, others = Listing(), Counter[str]()
    folders = {child.name.lower(): child for child in _children(root) if child.is_dir()}
    train = next((folders[name] for name in TRAIN_NAMES if name in folders), None)
    tests = [folders[name] for name in TEST_NAMES if name in folders]
    splits = {"train": train or root}
    # In a folder of classes, "train" can be the vehicle. Then it holds no class folders itself.
    if train and _has_folders(train):
        test = next(filter(_has_folders, tests), None)
        splits |= {"test": test} if test else {}
        unused = [folder for folder in folders.values() if folder not in splits.values()]
        listing.notes += [f"left out: the folder {folder.name}" for folder in unused]
    elif tests and (train or any(map(_has_folders, tests))):
        raise BadInput(
            f"{root} needs class folders under train/, or lists that label its images, such as "
            "train.csv."
        )
    else:
        splits["train"] = root
    for split, folder in splits.items():
        for child in _children(folder):
            if not child.is_dir():
                others["outside the class folders"] += 1
                continue
            files = list(walk(child))
            images = [file for file in files if file.suffix.lower() in EXTENSIONS]
            listing.entries += [Entry(split, _class_name(child), file) for file in images]
            suffixes = (file.suffix.lower() for file in files)
            others.update(f"of type {end or 'none'}" for end in suffixes if end not in EXTENSIONS)
            if not images:
                listing.notes.append(f"left out: {child.relative_to(root)}, which has no images")
    listing.notes += [
        f"left out: files {kind}: {count:,}" for kind, count in sorted(others.items())
    ]
    if not any(entry.split == "train" for entry in listing.entries):
        raise BadInput(
            f"{root} has no class folders with images, no train.txt or train.csv and no "
            f"train*.parquet, and is not a finished stream. {'; '.join(listing.notes[:5])}".strip()
        )
    return listing


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files at any depth, through links, without hidden ones."""
    if (real := folder.resolve()) not in above:
        for child in _children(folder):
            yield from walk(child, (*above, real)) if child.is_dir() else [child]


def _children(folder: Path) -> list[Path]:
    try:
        found = sorted(folder.iterdir())
    except OSError as error:
        raise BadInput(f"Cannot list {folder}: {error.strerror}.") from None
    return [
        child
        for child in found
        if not (child.name.startswith(".") or child.name.lower() in CLUTTER or _is_stream(child))
    ]


def _is_stream(path: Path) -> bool:
    """One that was built inside its own source. Its preview is no image of a class."""
    return path.suffix.lower() not in EXTENSIONS and (
        (path / UNDER_CONSTRUCTION).exists()
        or ((path / MANIFEST).exists() and (path / "validation").is_dir())
    )


def _has_folders(folder: Path) -> bool:
    return any(child.is_dir() for child in _children(folder))


def _class_name(folder: Path) -> str:
    """Bytes that are not UTF-8 are spelt out, so that two such names never become one class."""
    return composed(folder.name.encode(errors="surrogateescape").decode(errors="backslashreplace"))
