"""Files that hold many images each: which of them make up the data set, and their labels."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from orchestrator.errors import BadInput, unknown
from orchestrator.store.location import Location
from orchestrator.store.manifest import SPLITS
from orchestrator.streams.images import Item
from orchestrator.streams.longtail import LongTail
from orchestrator.streams.source import Source
from orchestrator.streams.sources.columns import Columns, Training, label_rows
from orchestrator.streams.sources.labelled import Assembler, assemble
from orchestrator.streams.sources.splits import mark, strictest, words
from orchestrator.streams.sources.wording import Ambiguous, option, some

NO_LABEL = ("", "-1")
"""Hugging Face hides a label as -1."""


@dataclass(frozen=True)
class Block:
    """Rows of one file."""

    origin: str
    length: int
    image: Callable[[int], Item]
    columns: Columns
    split: str | None = None
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For a column of numbers, the classes that they stand for."""


@dataclass(frozen=True)
class Packed:
    place: Location
    files: Mapping[str, str | None]
    """Each one's split, by its path from `place`."""
    read: Callable[[Location, LongTail], list[Block]]
    recipe: LongTail
    notes: Sequence[str] = ()

    def marks(self) -> Iterator[bytes]:
        yield repr(self.recipe.ignore).encode()
        for name, split in self.files.items():
            yield f"{split} {(self.place / name).sha256()}".encode()

    def load(self, assembler: Assembler = assemble) -> Source:
        blocks = [
            replace(block, split=strictest([block.split, split]))
            for name, split in self.files.items()
            for block in self.read(self.place / name, self.recipe)
        ]
        source = source_of(blocks, self.recipe, some(self.files), assembler)
        return replace(source, notes=[*self.notes, *source.notes])


def source_of(
    blocks: Sequence[Block], recipe: LongTail, place: str, assembler: Assembler
) -> Source:
    blocks = [replace(block, split=block.split or "train") for block in blocks]
    blocks.sort(key=lambda block: SPLITS.index(str(block.split)))
    starts = [0, *itertools.accumulate(block.length for block in blocks)]

    def find(row: int) -> tuple[Block, int]:
        number = bisect.bisect_right(starts, row) - 1
        return blocks[number], row - starts[number]

    def item(row: int) -> Item:
        block, offset = find(row)
        return block.image(offset)

    def where(row: int) -> str:
        block, offset = find(row)
        return f"row {offset} of {block.origin}"

    splits, labels, problems = list[str | None](), list[str | None](), []
    training, names, how = None, list[str](), ""
    for split, group in itertools.groupby(blocks, lambda block: block.split):
        parts = list(group)
        first, count, columns = parts[0], sum(block.length for block in parts), _joined(parts)
        labelling = label_rows(first.origin, columns, recipe.label_column, training)
        if not (labelling.labels or training):
            raise BadInput(f"{first.origin} has no whole numbers or text to take labels from.")
        for block in parts:
            own = list(block.names.get(labelling.heading or "", ()))
            if own and own != (names := names or own):
                raise BadInput(f"The parts of {place} name their classes differently.")
        problems += [f"{where(len(labels) + n)} {why}" for n, why in labelling.faults.items()]
        given = labelling.labels or [""] * count
        labels += [None if label in NO_LABEL else label for label in given]
        splits += [strictest([split, one]) for one in labelling.splits or [None] * count]
        how = how or labelling.how
        training = training or Training(set(given), labelling.heading, columns.keys())
    source = assembler(splits, labels, item, where)
    meanings = {str(number): name for number, name in enumerate(names)}
    named = meanings.keys() >= set(source.classes)
    return replace(
        source,
        classes=[meanings[label] if named else label for label in source.classes],
        notes=[f"read from {place} ({how})", *source.notes],
        problems=[*problems, *source.problems],
    )


def _joined(blocks: Sequence[Block]) -> Columns:
    for block in blocks:
        if not block.length:
            raise BadInput(f"{block.origin} has no rows.")
    return {
        name: [cell for one in blocks for cell in one.columns.get(name, [""] * one.length)]
        for name in dict.fromkeys(name for block in blocks for name in block.columns)
    }


def splits_of_files(place: Location, names: Sequence[str]) -> dict[str, str | None]:
    """A split is named by the file, as in pets-test.parquet, or by a folder: test/0000.parquet."""
    splits, homes = {}, set()
    kinds = defaultdict[str, dict[str, list[str]]](lambda: defaultdict(list))
    for name in names:
        path = PurePosixPath(name)
        marked = [part for part in (*path.parent.parts, path.stem) if mark(part).split]
        splits[name] = mark(marked[-1]).split if marked else None
        homes.add(tuple(part for part in path.parent.parts if not (part in marked or "=" in part)))
        kinds[splits[name] or "train"][words(marked[-1]) if marked else ""].append(name)
    if len(homes) > 1:
        folders = ["/".join(home) for home in sorted(homes)]
        readings = {option("data", place / one): "reads that one" for one in folders if one}
        if () in homes:
            readings[option("ignore", *folders[1:])] = "reads the files at the top"
        raise Ambiguous(f"{place} holds several data sets.", readings)
    for split, rivals in kinds.items():
        if len(rivals) > 1:
            every = [name for files in rivals.values() for name in files]
            readings = {
                option("ignore", *(name for name in every if name not in own)): f"reads {some(own)}"
                for own in rivals.values()
            }
            raise Ambiguous(f"Several files in {place} could be the {split} split.", readings)
    return splits


def image_column(file: object, found: Sequence[str], wanted: str | None) -> str:
    if wanted is None and len(found) > 1:
        raise Ambiguous(
            f"The images in {file} could be {' or '.join(found)}.",
            {option("image-column", name): "reads those" for name in found},
        )
    if wanted not in (None, *found):
        raise unknown("image column", wanted, found)
    return wanted or found[0]
