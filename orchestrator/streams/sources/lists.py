"""From a table that names images to labelled files."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.streams.longtail import LongTail
from orchestrator.streams.sources.columns import Labelling, Training, label_rows
from orchestrator.streams.sources.files import Entry
from orchestrator.streams.sources.locating import Locator, Named
from orchestrator.streams.sources.splits import strictest
from orchestrator.streams.sources.survey import Survey, composed
from orchestrator.streams.sources.tables import Table
from orchestrator.streams.sources.wording import some

NO_LABEL = re.compile(r"|-1(\.0+)?|NaN|<NA>|NULL|[Nn]/[Aa]|#N/A|#[A-Z/0]+[!?]")
"""What data sets, data frames and spreadsheets write where there is none."""
NO_NUMBER = ("nan", "na", "none", "null")
"""What Python and R write for a missing number. Among names, these can be classes."""


@dataclass(frozen=True)
class Listed:
    entries: list[Entry]
    """Without labels if the list, or a whole split in it, has none."""
    problems: list[str]
    labelling: Labelling
    how: str


class ListReader:
    def __init__(self, survey: Survey, images: Survey, recipe: LongTail) -> None:
        self._survey, self._images, self._recipe = survey, images, recipe
        self._locator = Locator(images)

    def labelling(self, table: Table, training: Training | None = None) -> Labelling:
        image, wanted = table.image_place(self._recipe.image_column), self._recipe.label_column
        columns = {
            heading: table.column(place)
            for place, heading in enumerate(table.headings)
            # A first column without a heading numbers the rows.
            if place != image and (place or table.header[:1] != [""] or heading == wanted)
        }
        return label_rows(table.file, columns, wanted, training)

    def read(self, table: Table, split: str | None, training: Training | None) -> Listed:
        if not table.is_utf8:
            raise BadInput(f"Cannot read the list {table.file}: it is not UTF-8 text; save it so.")
        name, labelling = self._survey.name(table.file), self.labelling(table, training)
        count = len(table.rows)
        paths = [*map(self._path, table.column(table.image_place(self._recipe.image_column)))]
        labels = labelling.labels or [""] * count
        splits = [strictest([split, one]) for one in labelling.splits or [None] * count]
        faults = _faults(table, paths, labels, splits) | dict(labelling.faults)
        if not any(labels):  # Each class's name may head its paths.
            folders = {folder for path in paths for folder in path.split("/")[:-1]}
            headings = {row for row, path in enumerate(paths) if path.rstrip("/:") in folders}
        else:
            headings = set()
        by_split = defaultdict(list)
        for row in range(count):
            if row not in faults and row not in headings:
                by_split[splits[row]].append(row)
        entries = []
        for marked, rows in by_split.items():
            names = [Named(paths[row], labels[row]) for row in rows]
            for row, found in zip(
                rows, self._locator.locate(table.file, marked, names), strict=True
            ):
                if len(found) > 1:
                    faults[row] = f"could mean {some(map(self._images.name, found[:2]))}"
                    continue
                label = None if NO_LABEL.fullmatch(labels[row]) else class_name(labels[row])
                path = found[0] if found else self._images.root / paths[row]
                entries.append(Entry(marked, label, _tidy(path), _line(name, table, row)))
        problems = [f"{_line(name, table, row)} {fault}" for row, fault in sorted(faults.items())]
        titles = f", title lines: {table.titles}" * bool(table.titles)
        return Listed(entries, problems, labelling, f"{name} ({labelling.how}{titles})")

    def _path(self, cell: str) -> str:
        path, prefix = (one.replace("\\", "/") for one in (cell, self._recipe.strip_prefix or ""))
        return path.removeprefix(prefix).lstrip("/") if prefix and path.startswith(prefix) else path


def class_name(label: str) -> str:
    """Spellings that look alike name one class. 1.000 is left alone: it may be a thousand."""
    if re.fullmatch(r"\d(\.\d+)?[eE]\+0\d", label) and float(label).is_integer():  # From savetxt.
        return str(int(float(label)))
    number = re.fullmatch(r"(\d{1,18})(\.0{1,2}|\.0{4,})?", label)
    return str(int(number[1])) if number else composed(" ".join(label.split()))


def _line(name: str, table: Table, row: int) -> str:
    return f"{name}, line {table.rows[row].number}"


def _tidy(path: Path) -> Path:
    return path.parent.resolve() / path.name if ".." in path.parts else path


def _faults(
    table: Table, paths: Sequence[str], labels: Sequence[str], splits: Sequence[str | None]
) -> dict[int, str]:
    given = [not NO_LABEL.fullmatch(label) for label in labels]
    labelled = {split for split, has in zip(splits, given, strict=True) if has}
    kinds = {label for label, has in zip(labels, given, strict=True) if has}
    words = {label for label in kinds if label.lower() in NO_NUMBER}
    numbered = kinds > words and all(class_name(label).isdecimal() for label in kinds - words)
    # Short labels may be letters or symbols, whose case tells classes apart.
    by_rarity = reversed(Counter(labels).most_common())
    usual = {label.lower(): label for label, _ in by_rarity if len(label) > 2}
    faults, width = {}, table.width
    for place, row in enumerate(table.rows):
        if not paths[place] or (not given[place] and splits[place] in labelled):
            faults[place] = f"is cut off or has no label: {row.text[:200]!r}"
        elif any(row.cells[width:]):
            faults[place] = f"has more columns than the first: {row.text[:200]!r}"
        elif numbered and labels[place] in words:
            faults[place] = f"has no label: {labels[place]!r} stands among numbers"
        elif (other := usual.get(labels[place].lower(), labels[place])) != labels[place]:
            faults[place] = f"spells the class {other!r} as {labels[place]!r}"
    return faults
