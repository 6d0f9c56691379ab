"""Works out what a source in memory is, and hands each part to the reader for its kind."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from orchestrator.errors import BadInput
from orchestrator.store.manifest import SPLITS
from orchestrator.streams.given import as_array, as_eight_bits, described, is_array, one_image
from orchestrator.streams.images import UNREADABLE, Item, fetched, load_image
from orchestrator.streams.in_memory import FORMS, is_indexed
from orchestrator.streams.longtail import LongTail
from orchestrator.streams.source import Source
from orchestrator.streams.sources import arrays, datasets, frames
from orchestrator.streams.sources.cells import is_path, is_picture, label_cells
from orchestrator.streams.sources.files import Listing
from orchestrator.streams.sources.frames import Frame
from orchestrator.streams.sources.labelled import Assembler, assemble
from orchestrator.streams.sources.packed import Block, image_column, source_of
from orchestrator.streams.sources.splits import TRAINING, mark
from orchestrator.streams.sources.wording import some

CLASS_NAMES = "class_names"
FOR_FILES = ("train_list", "validation_list", "test_list")
SAMPLED = 20


def reading(recipe: LongTail, for_training: bool) -> "Listing | Objects":
    data = recipe.source.data
    if unused := [name for name in FOR_FILES if getattr(recipe, name)]:
        raise BadInput(f"{unused[0]} is for files. A source in memory is {FORMS}.")
    names = label_cells(data.get(CLASS_NAMES, ()), CLASS_NAMES) if isinstance(data, Mapping) else []
    objects, listed = Objects(recipe, names), []
    for split, part in _parts(data, for_training):
        kind = "DataFrame" if _is_frame(part) else "data"
        origin = f"the {split} {kind}" if split else f"the {kind}"
        if isinstance(part, Mapping) and any(map(_is_stack, part.values())):
            plain = {str(key): as_array(value) for key, value in part.items()}
            for block in arrays.blocks(origin, plain, recipe):
                objects.add(replace(block, split=split or block.split))
        elif columns := _columns(origin, part):
            frame = Frame(origin, split, columns, _image_column(origin, columns, recipe))
            if any(isinstance(one, str | os.PathLike) for one in _first(columns[frame.image])):
                listed.append(frame)
            else:
                objects.add(_block(frame))
        else:
            objects.add_dataset(origin, split, part)
    if listed and objects.blocks:
        raise BadInput("Some splits are paths and others are images. Give all in the same way.")
    if listed and names:
        raise BadInput(f"{CLASS_NAMES} is for arrays. Beside paths, give the names as the labels.")
    return frames.listing(listed, recipe) if listed else objects


class Objects:
    """Looks at every image once, as it is added."""

    def __init__(self, recipe: LongTail, names: list[str]) -> None:
        self._recipe, self._names = recipe, names
        self.blocks: list[Block] = []
        self._missing: list[str] = []
        self._digest = hashlib.sha256()
        self._were_bytes = True
        """Whether all floats are 8-bit pixels over 255, as `ToTensor` makes them."""

    def add(self, block: Block) -> None:
        for row in range(block.length):
            self._look(block.image(row))
        self.blocks.append(block)

    def add_dataset(self, origin: str, split: str | None, dataset: Any) -> None:
        if not is_indexed(dataset) or is_array(dataset):
            raise BadInput(f"Cannot read {origin}, {described(dataset)}. A source is {FORMS}.")
        block, missing = datasets.read(origin, dataset, self._recipe, self._look)
        self.blocks.append(replace(block, split=split))
        self._missing += missing

    def marks(self) -> Iterator[bytes]:
        yield self._digest.digest()
        described = [(one.split, one.length, one.columns, one.names) for one in self.blocks]
        yield ascii((described, self._names, len(self._missing))).encode()

    def load(self, assembler: Assembler = assemble) -> Source:
        blocks = self.blocks
        if self._names:
            blocks = [replace(one, names=dict.fromkeys(one.columns, self._names)) for one in blocks]
        if self._were_bytes:
            blocks = [replace(one, image=partial(_restored, one.image)) for one in blocks]
        source = source_of(blocks, self._recipe, "memory", assembler)
        return replace(source, missing=self._missing)

    def _look(self, item: Item) -> None:
        self._digest.update(b"image")
        with suppress(*UNREADABLE):  # The inspection names it.
            values = np.ascontiguousarray(item if is_array(item) else load_image(item))
            self._digest.update(repr((values.shape, values.dtype.str)).encode())
            self._digest.update(values.data)
            if self._were_bytes and values.dtype.kind == "f":
                shades = values * np.float32(255)
                self._were_bytes = bool(abs(shades - shades.round().clip(0, 255)).max() < 1e-3)


def _restored(image: Callable[[int], Item], row: int) -> Item:
    def as_bytes(item: Item) -> Item:
        item = fetched(item)
        is_float = isinstance(item, np.ndarray) and item.dtype.kind == "f"
        return as_eight_bits(np.asarray(item)[None])[0] if is_float else item

    return partial(as_bytes, item) if callable(item := image(row)) else as_bytes(item)


def _parts(data: Any, for_training: bool) -> list[tuple[str | None, Any]]:
    parts = _by_split(data)
    if not for_training:
        return [max(parts, key=lambda part: SPLITS.index(part[0] or "train"))]
    if not any(split in TRAINING for split, _ in parts):
        raise BadInput(f"The source has no train split, only {some(split for split, _ in parts)}.")
    return parts


def _by_split(data: Any) -> list[tuple[str | None, Any]]:
    if isinstance(data, Mapping):
        splits = {key: mark(str(key)).plain for key in data if key != CLASS_NAMES}
        if any(splits.values()):
            if odd := [key for key, split in splits.items() if not split]:
                raise BadInput(f"The source's key {odd[0]!r} is not train, validation or test.")
            return [(split, data[key]) for key, split in splits.items()]
    if isinstance(data, tuple | list) and len(data) in (2, 3) and all(map(_is_split, data)):
        if len(data) == 3:
            raise BadInput(
                "Which of the source's three parts is the test split? Name them: "
                '{"train": ..., "validation": ..., "test": ...}.'
            )
        return [("train", data[0]), ("test", data[1])]
    return [(None, data)]


def _is_split(data: Any) -> bool:
    is_plain = isinstance(data, tuple | list | Mapping) or hasattr(data, "dtype")
    return _is_pair(data) or _is_frame(data) or (is_indexed(data) and not is_plain)


def _is_pair(data: Any) -> bool:
    if not (isinstance(data, tuple | list) and len(data) == 2 and all(map(_is_column, data))):
        return False
    return _is_stack(data[0]) or all(map(is_picture, _first(data[0])[:2]))


def _is_column(values: Any) -> bool:
    return isinstance(values, tuple | list | range) or (
        hasattr(values, "dtype") and getattr(values, "ndim", 0) > 0
    )


def _is_stack(values: Any) -> bool:
    return is_array(values) and values.ndim >= 3


def _is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and hasattr(data, "iloc")


def _first(values: Any) -> list[Any]:
    return list(islice(values, SAMPLED))


def _columns(origin: str, part: Any) -> dict[str, Any] | None:
    """None if the part is not made of columns."""
    if _is_pair(part):
        part = {"images": part[0], "labels": part[1]}
    elif not (_is_frame(part) or isinstance(part, Mapping)):
        return None
    given = [(str(name), values) for name, values in part.items() if name != CLASS_NAMES]
    if len(dict(given)) < len(given):
        raise BadInput(f"Two columns of {origin} have the same name.")
    if not all(_is_column(values) for _, values in given):
        raise BadInput(f"Cannot read {origin}, with {some(dict(given))}. A source is {FORMS}.")
    if len(lengths := {len(values) for _, values in given}) > 1:
        counts = " and ".join(f"{len(values):,} {name}" for name, values in given)
        raise BadInput(f"There are {counts} in {origin}.")
    if not any(lengths):
        raise BadInput(f"There is nothing in {origin}.")
    # A pandas column is indexed by its labels, and rows are wanted by position.
    return {name: values if is_array(values) else list(values) for name, values in given}


def _image_column(origin: str, columns: Mapping[str, Any], recipe: LongTail) -> str:
    if recipe.image_column in columns:
        return str(recipe.image_column)
    found = [
        name
        for name, values in columns.items()
        if _is_stack(values) or any(map(is_picture, _first(values)))
    ]
    if not found:
        raise BadInput(
            f"No column of {origin} holds images or their paths: {some(columns)}. "
            "If one holds names without extensions, give it as image_column."
        )
    return image_column(origin, found, recipe.image_column)


def _block(frame: Frame) -> Block:
    images = []
    for row, value in enumerate(frame.columns[frame.image]):
        try:
            images.append(one_image(value))
        except ValueError as error:
            raise BadInput(f"Row {row} of {frame.origin} has no image: {error}.") from None
    cells = {
        name: label_cells(values, frame.origin)
        for name, values in frame.columns.items()
        if name != frame.image and not any(is_picture(v) and not is_path(v) for v in _first(values))
    }
    return Block(frame.origin, len(images), images.__getitem__, cells, frame.split)
