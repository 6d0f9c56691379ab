"""Columns of paths and labels, read just as a list in a file would be."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.streams.longtail import LongTail
from orchestrator.streams.sources.cells import cell, label_cells
from orchestrator.streams.sources.files import Listing
from orchestrator.streams.sources.folders import Folders
from orchestrator.streams.sources.joining import Joiner
from orchestrator.streams.sources.lists import ListReader
from orchestrator.streams.sources.splits import TRAINING
from orchestrator.streams.sources.survey import Survey
from orchestrator.streams.sources.tables import Row, Table


class Frame(NamedTuple):
    origin: str
    split: str | None
    columns: Mapping[str, Any]
    image: str
    """The column that holds the images."""


def listing(frames: list[Frame], recipe: LongTail) -> Listing:
    root = Path(recipe.image_root or "").expanduser().absolute()
    survey = Survey(root)
    if not recipe.image_root:
        survey.files = []  # A missing image is not searched for all over the working directory.
    lists: dict[str, list[Table]] = {}
    for frame in sorted(frames, key=lambda one: one.split not in TRAINING):
        # A lone test split is one to score on, and has no training list to follow.
        lists.setdefault(str(frame.split) if lists else "train", []).append(_table(frame))
    reader, folders = ListReader(survey, survey, recipe), Folders(root, [], recipe)
    named = {one.origin: Path(one.origin) for one in frames}
    return Joiner(survey, reader, folders, recipe).join(lists, None, named)


def _table(frame: Frame) -> Table:
    columns = [
        list(map(cell, values)) if name == frame.image else label_cells(values, frame.origin)
        for name, values in frame.columns.items()
    ]
    rows = [
        Row(number, ", ".join(cells), list(cells))
        for number, cells in enumerate(zip(*columns, strict=True))
    ]
    header = list(frame.columns)
    return Table(Path(frame.origin), header, rows, 0, [header.index(frame.image)], is_utf8=True)
