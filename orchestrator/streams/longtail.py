"""The recipe for a stream."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput, is_number, unknown, whole_number
from orchestrator.store.manifest import even_sizes
from orchestrator.streams.in_memory import FORMS, InMemory, is_indexed

MAX_CLASSES = 25_000
MAX_IMAGE_SIZE = 1024
NAMED_SOURCES = {"digits": 10, "cifar10": 10, "cifar100": 100}
"""Sources known by name, and their numbers of classes."""
CUTTING_FIELDS = ("ratio", "tasks", "first_task", "order", "order_seed", "class_order", "head")
PLACE_FIELDS = ("train_list", "validation_list", "test_list", "image_root", "strip_prefix")

Names = Sequence[str | int] | str | os.PathLike[str] | None


@dataclass(frozen=True)
class LongTail:
    source: Any
    """`digits`, `cifar10`, `cifar100`, a path or a built stream, which are kept as text. Or
    `(images, labels)`, a DataFrame, a `Dataset` or a dict of those by split, kept as `InMemory`."""
    _: KW_ONLY
    ratio: float | None = None
    """The rarest class's size over the commonest's. None keeps the data's own counts."""
    tasks: int | None = None
    """By default 10, or as many as there are classes for."""
    first_task: int | None = None
    """Classes in the first task. By default all tasks are as equal as they can be."""
    order: str = "shuffled"
    """`shuffled`, or `ordered` from head to tail."""
    order_seed: int = 1993
    image_size: int | None = None
    """The side that images are resized and centre-cropped to. By default their own, up to 224."""
    label_column: str | None = None
    image_column: str | None = None
    train_list: str | None = None
    validation_list: str | None = None
    test_list: str | None = None
    image_root: str | None = None
    """The folder that the lists' paths start from. By default, the source."""
    strip_prefix: str | None = None
    """Taken off the front of the lists' paths."""
    ignore: Sequence[str] | str | None = None
    """Files and folders to pass over, by their paths from the source: a list, or between commas."""
    class_level: int | str | None = None
    """Which of nested folders are the classes: 1 for the outermost, 2, and so on, or `all`."""
    classes: Names = None
    """Only these classes: a list of names, a file with one a line, or names between commas."""
    class_order: Names = None
    """The order of arrival, given likewise. It replaces `order`."""
    head: int | None = None
    """The most training images that a class keeps. With `ratio`, the tail is cut from this."""
    skip_unreadable: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", _source(self.source))
        if self.ratio is not None:
            if not (is_number(self.ratio) and 0 < self.ratio <= 1):
                raise BadInput(
                    f"ratio must be above 0 and at most 1, not {self.ratio!r}. It is tail over "
                    "head: an imbalance factor of 100 is a ratio of 0.01."
                )
            object.__setattr__(self, "ratio", float(self.ratio))
        if self.order not in ("shuffled", "ordered"):
            raise unknown("order", self.order, ("shuffled", "ordered"))
        for name, low, high in (
            ("tasks", 1, MAX_CLASSES),
            ("first_task", 1, MAX_CLASSES),
            ("image_size", 8, MAX_IMAGE_SIZE),
            ("head", 1, 10**9),
            ("order_seed", 0, 2**32 - 1),
        ):
            if getattr(self, name) is not None or name == "order_seed":
                object.__setattr__(self, name, whole_number(name, getattr(self, name), low, high))

        for name in (*PLACE_FIELDS, "label_column", "image_column"):
            if not isinstance(given := getattr(self, name), str | os.PathLike | None):
                raise BadInput(f"{name} must be text, not {given!r}.")
            object.__setattr__(self, name, given and os.fspath(given))
        for name in ("classes", "class_order"):
            object.__setattr__(self, name, _names(name, getattr(self, name)))
        object.__setattr__(self, "ignore", _patterns(self.ignore))
        if self.class_level is not None:
            if not re.fullmatch("all|[1-9][0-9]?", str(self.class_level)):
                raise BadInput(f"class_level is 1, 2 and so on, or all, not {self.class_level!r}.")
            object.__setattr__(self, "class_level", str(self.class_level))

    def named(self, field: str) -> tuple[str, ...]:
        """`classes`, `class_order` or `ignore`, as they were read."""
        return getattr(self, field) or ()

    @property
    def is_shuffled(self) -> bool:
        """Whether the order seed decides the order of the classes."""
        return self.order == "shuffled" and not self.class_order

    def uncut(self) -> "LongTail":
        """What decides the source, and nothing of how it is cut."""
        cutting: dict[str, Any] = dict.fromkeys(CUTTING_FIELDS)
        cutting.update(order="shuffled", order_seed=0)
        return replace(self, **cutting)

    def task_sizes(self, classes: int) -> list[int]:
        """Classes per task. Where they do not divide evenly, earlier tasks take one more."""
        first = self.first_task
        if first is not None and first > classes:
            raise BadInput(f"A first task of {first} classes needs more than the data's {classes}.")
        rest = classes - (first or 0)
        tasks = self.tasks or min(10, rest + bool(first))
        if tasks > classes:
            raise BadInput(f"There are more tasks ({tasks}) than classes ({classes}). Set --tasks.")
        if first is None:
            return even_sizes(classes, tasks)
        if tasks - 1 > rest or (tasks == 1 and rest):
            raise BadInput(
                f"A first task of {first} classes leaves {rest} classes for {tasks - 1} more tasks."
            )
        return [first, *even_sizes(rest, tasks - 1)]


def _source(given: object) -> str | InMemory:
    if isinstance(given, str | os.PathLike) and os.fspath(given):
        return os.fspath(given)
    if isinstance(given, InMemory):
        return given
    if not is_indexed(given):
        raise BadInput(f"A stream's source is a name or a path, {FORMS}; not {given!r}.")
    return InMemory(given)


def _names(field: str, given: Names) -> tuple[str, ...] | None:
    if given is None:
        return None
    if isinstance(given, os.PathLike) or (isinstance(given, str) and _is_a_file_name(given)):
        try:
            given = Path(given).expanduser().read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "it is not UTF-8 text")
            raise BadInput(f"Cannot read {field} from {given}: {cause}.") from None
    elif isinstance(given, str):
        given = given.split(",")
    if not isinstance(given, Iterable):
        raise BadInput(f"{field} must list class names, not {given!r}.")
    names = [unicodedata.normalize("NFC", text) for name in given if (text := str(name).strip())]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise BadInput(f"{field} names {repeated[0]!r} twice.")
    if not names:
        raise BadInput(f"{field} names no class.")
    return tuple(names)


def _patterns(given: object) -> tuple[str, ...] | None:
    if given is None:
        return None
    given = os.fspath(given).split(",") if isinstance(given, str | os.PathLike) else given
    if not isinstance(given, Iterable):
        raise BadInput(f"ignore must list files or folders, not {given!r}.")
    return tuple(os.path.normpath(str(name).strip()) for name in given)


def _is_a_file_name(text: str) -> bool:
    return text.endswith((".txt", ".csv")) or os.path.isfile(os.path.expanduser(text))
