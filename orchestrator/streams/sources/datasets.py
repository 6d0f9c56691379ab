"""A torch `Dataset`, or any sequence of rows. Its images are fetched anew, and never held."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from orchestrator.errors import BadInput
from orchestrator.streams.given import described, one_image
from orchestrator.streams.images import UNREADABLE, Item, load_image
from orchestrator.streams.in_memory import FORMS
from orchestrator.streams.longtail import LongTail
from orchestrator.streams.sources.cells import is_picture, label_cells
from orchestrator.streams.sources.labelled import in_label_order
from orchestrator.streams.sources.packed import Block, image_column
from orchestrator.user_code import explain

FETCHED_TWICE = 24


def read(
    origin: str, dataset: Any, recipe: LongTail, look: Callable[[Item], None]
) -> tuple[Block, list[str]]:
    """The rows that can be fetched, and why the others cannot. `look` is shown each image."""
    rows, missing, key = list[int](), list[str](), None
    columns = defaultdict[str, list[Any]](list)
    for row in range(len(dataset)):
        try:
            fields = _fields(origin, dataset, row)
            key = key or _image_field(origin, fields, recipe)
            image = one_image(fields.pop(key, None))
            if row < FETCHED_TWICE:
                _refuse_randomness(origin, image, _image(origin, dataset, key, row))
        except UNREADABLE as error:
            missing.append(f"row {row} of {origin}: {error}")
            continue
        look(image)
        rows.append(row)
        for name, value in fields.items():
            columns[name].append(None if is_picture(value) else value)
    if not (rows and key):
        raise BadInput(f"Cannot read {missing[0]}" if missing else f"There is nothing in {origin}.")
    if odd := [name for name, values in columns.items() if len(values) != len(rows)]:
        raise BadInput(f"Only some rows of {origin} have the field {odd[0]}.")
    cells = {name: label_cells(values, origin) for name, values in columns.items()}
    names = _class_names(dataset)
    if in_label_order(names) != sorted(names):  # Folders 1, 2 and 10, which ImageFolder misorders.
        meanings = {str(number): name for number, name in enumerate(names)}
        cells, names = {n: [meanings.get(c, c) for c in one] for n, one in cells.items()}, []
    fetch = partial(_image, origin, dataset, key)
    named = dict.fromkeys(cells, names)
    return Block(
        origin, len(rows), lambda at: partial(fetch, rows[at]), cells, None, named
    ), missing


def _fields(origin: str, dataset: Any, row: int) -> dict[str, Any]:
    try:
        given = dataset[row]
    except Exception as error:  # The user's own code, which may raise anything.
        raise ValueError(explain(error)) from error
    if isinstance(given, Mapping):
        return {str(name): value for name, value in given.items()}
    if not isinstance(given, tuple | list):
        raise BadInput(
            f"Row {row} of {origin} is {described(given)}, not an image and its label. "
            f"A source is {FORMS}."
        )
    if len(given) == 2 and is_picture(given[0]):
        return {"image": given[0], "label": given[1]}
    return {str(place): value for place, value in enumerate(given, 1)}


def _image_field(origin: str, fields: Mapping[str, Any], recipe: LongTail) -> str:
    if not (found := [name for name, value in fields.items() if is_picture(value)]):
        kinds = " and ".join(map(described, fields.values()))
        raise BadInput(f"A row of {origin} has no image, only {kinds}. A source is {FORMS}.")
    return image_column(origin, found, recipe.image_column)


def _image(origin: str, dataset: Any, key: str, row: int) -> Item:
    return one_image(_fields(origin, dataset, row)[key])


def _refuse_randomness(origin: str, first: Item, second: Item) -> None:
    pixels, again = (np.asarray(load_image(one)) for one in (first, second))
    if not np.array_equal(pixels, again, equal_nan=True):
        raise BadInput(
            f"A row of {origin} has other pixels each time that it is read, so no sweep on it "
            "could resume. Drop its random transforms: the methods augment images themselves."
        )


def _class_names(dataset: Any) -> list[str]:
    """torchvision's, also through a Subset, unless the labels no longer stand for them."""
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        return _class_names(dataset.dataset)
    names = getattr(dataset, "classes", None)
    if getattr(dataset, "target_transform", None) or not isinstance(names, list | tuple):
        return []
    return label_cells(names, "classes") if all(isinstance(one, str) for one in names) else []
