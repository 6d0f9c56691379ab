"""What names say about splits: one rule for folders, files, arrays, headings and cells."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache, lru_cache
from typing import NamedTuple

FILLER = "data ?set|set|data|list|images?|imgs?|split|files?|part|is"
MARK = re.compile(
    r"\b[xy]?(?:(?P<train>train(?:ing)?(?: ?val(?:id|idation)?)?)"
    r"|(?P<validation>val(?:id|idate|idation)?|dev|eval(?:uation)?)"
    rf"|(?P<test>test(?:ing)?|hold ?out|held ?out))(?:{FILLER}|[xy])?\b"
)
ALSO_CLASSES = ("train", "valid", "dev")
"""Ordinary words too, such as the vehicle."""

TRAINING = (None, "train")
"""What nothing marks is for training."""

Parts = tuple[str, ...]


class Mark(NamedTuple):
    split: str | None
    rest: str
    """The other words: `pets-test` and `pets-train` share theirs, and `test_set` has none."""

    @property
    def plain(self) -> str | None:
        """The split, if the name says nothing else."""
        return None if self.rest else self.split


def words(name: str) -> str:
    """Without numbers, so that the shards of one split read alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"-\d+-of-\d+.*", "", name))
    return " ".join(re.findall(r"[^\W\d_]+", spaced)).lower()


@lru_cache(maxsize=4096)
def mark(name: str) -> Mark:
    text = words(name)
    found = {match.lastgroup for match in MARK.finditer(text)}
    both_sides = "train" in found and len(found) > 1  # As in train_test_split.
    split = None if both_sides or not found else "test" if "test" in found else found.pop()
    return Mark(split, " ".join(re.sub(rf"\b(?:{FILLER})\b", "", MARK.sub("", text)).split()))


def tells_of_splits(name: str) -> bool:
    return mark(name).split not in TRAINING or "split" in words(name)


def without_split(name: str) -> str:
    """y for y_train, and labels for test_labels."""
    return re.sub("(?i)train(ing)?|val(id|idation)?|test(ing)?", "", name).strip("_- ") or name


def strictest(splits: Iterable[str | None]) -> str | None:
    """Where marks disagree, the one that keeps an image furthest from training."""
    found = set(splits)
    return next((split for split in ("test", "validation", "train") if split in found), None)


def split_folders(
    folders: Collection[Parts], classes: Collection[str] = ()
) -> dict[Parts, dict[int, str]]:
    """For each folder, which parts of its path are splits. `classes` were named by the user."""
    children = defaultdict[Parts, set[str]](set)
    for parts in folders:
        for depth, name in enumerate(parts):
            children[parts[:depth]].add(name)

    @cache
    def splits_in(parent: Parts) -> dict[str, str]:
        names, found = children[parent], {}
        marks = {name: mark(name) for name in names if mark(name).split}
        kinds, among_others = set(marks.values()), not all(mark(name).plain for name in names)
        for name, (split, rest) in marks.items():
            partners = {other.rest for other in kinds if other.split != split}
            branches = len(children[*parent, name]) > 1
            if rest:  # Not a bullet train or a test tube.
                counts = rest in partners or (branches and (bool(partners) or split != "train"))
            else:
                ordinary = name.lower() in ALSO_CLASSES and among_others
                counts = not ordinary or branches or "" in partners
            if counts and split and (branches or name not in classes):
                found[name] = split
        return found

    return {
        parts: {
            depth: split
            for depth, name in enumerate(parts)
            if (split := splits_in(parts[:depth]).get(name))
        }
        for parts in folders
    }
