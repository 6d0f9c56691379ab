"""A labelled data set, before it is cut into a stream."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from orchestrator.errors import BadInput
from orchestrator.streams.images import Extent, Item

LISTED_PROBLEMS = 1000


@dataclass(frozen=True)
class Pool:
    """Images that are decoded when they are asked for."""

    labels: np.ndarray
    item: Callable[[int], Item]
    where: Callable[[int], str] = "image {}".format
    """Names a row in a message."""
    originals: np.ndarray | None = None
    """A number that the copies of one image share. None if they have not been looked for."""

    def only(self, rows: np.ndarray) -> "Pool":
        return Pool(
            self.labels[rows],
            lambda row: self.item(int(rows[row])),
            lambda row: self.where(int(rows[row])),
            None if self.originals is None else self.originals[rows],
        )

    @cached_property
    def identities(self) -> np.ndarray:
        return np.arange(len(self.labels)) if self.originals is None else self.originals

    def distinct(self, rows: np.ndarray) -> np.ndarray:
        """The first copy of each image, in order. An image that is in two classes is left out:
        set aside for one, it would take training images from the other."""
        firsts = np.sort(np.unique(self.identities[rows], return_index=True)[1])
        return rows[firsts][~self._in_two_classes[rows[firsts]]]

    def with_copies(self, rows: np.ndarray) -> np.ndarray:
        """For every row, whether its image is one of these."""
        return np.isin(self.identities, self.identities[rows])

    @cached_property
    def _in_two_classes(self) -> np.ndarray:
        _, firsts, groups = np.unique(self.identities, return_index=True, return_inverse=True)
        return self.with_copies(np.flatnonzero(self.labels != self.labels[firsts][groups]))


@dataclass(frozen=True)
class Source:
    classes: list[str]
    """Names, by label."""
    train: Pool
    test: Pool | None
    """None if the data has no split of its own."""
    validation: Pool | None = None
    """The data's own, if it has one beside its test split."""
    notes: Sequence[str] = ()
    """What was left out, and what was decided for the user."""
    problems: Sequence[str] = ()
    missing: Sequence[str] = ()
    """Images that are named but not there. They are problems unless they may be skipped."""

    def each_pool(self, change: Callable[[Pool], Pool]) -> "Source":
        return replace(
            self,
            train=change(self.train),
            validation=self.validation and change(self.validation),
            test=self.test and change(self.test),
        )


class Spool:
    """Encoded images in a temporary file, where any one can be read without holding the rest."""

    def __init__(self) -> None:
        self._file = tempfile.NamedTemporaryFile(prefix="longtail-", buffering=0)  # noqa: SIM115
        self._ends = [0]

    def add(self, images: Sequence[bytes]) -> None:
        with open(self._file.fileno(), "ab", closefd=False) as file:
            file.writelines(images)
        for image in images:
            self._ends.append(self._ends[-1] + len(image))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, row: int) -> Extent:
        return Extent(self._file.name, self._ends[row], self._ends[row + 1] - self._ends[row])


def listed(problems: Sequence[str]) -> list[str]:
    lines = list(dict.fromkeys(problems))
    more = [f"and {len(lines) - LISTED_PROBLEMS:,} more"] * (len(lines) > LISTED_PROBLEMS)
    return [*lines[:LISTED_PROBLEMS], *more]


def refusal(problems: Sequence[str], skippable: bool) -> BadInput:
    advice = "\nTo leave out missing and unreadable images, pass --skip-unreadable." * skippable
    return BadInput("\n  ".join(["The data cannot be used:", *listed(problems)]) + advice)
