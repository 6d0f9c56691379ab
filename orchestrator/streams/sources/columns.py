"""Which columns of a table hold the labels and the splits, be it text, Parquet or arrays."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.errors import BadInput, unknown
from orchestrator.store.manifest import SPLITS
from orchestrator.streams.sources.splits import mark, words
from orchestrator.streams.sources.wording import Ambiguous, option, some

LABEL_HEADING = re.compile(
    r"(?P<qualifier>.*?)(label|class|classification|category|categorie|target)(e?s)?"
    r"( ?(id|name|idx|index|no|number|code)s?)?"
)
SPLIT_HEADING = re.compile(r"\b(split|partition)$")
FLAGS = {"0": False, "0.0": False, "false": False, "": False, "1": True, "1.0": True, "true": True}
BY_FOLDER = "folder"
"""As a label column: the class is the folder that the image lies in."""
FEW_ROWS = 10
MOST = 0.9

Columns = Mapping[str, Sequence[str]]
"""Cells by heading, or by number where there is none. The images' column is not among them."""


@dataclass(frozen=True)
class Training:
    """What the training data has settled, for the other splits to follow."""

    classes: Collection[str]
    label_heading: str | None = None
    headings: Collection[str] = ()


@dataclass(frozen=True)
class Labelling:
    labels: Sequence[str] | None
    heading: str | None
    splits: Sequence[str | None] | None
    how: str
    faults: Mapping[int, str]
    """By row."""


def label_rows(
    table: object, columns: Columns, wanted: str | None, training: Training | None = None
) -> Labelling:
    named = {name.lower(): name for name in columns}.get((wanted or "").lower())
    if wanted not in (None, BY_FOLDER) and not named and not (training and training.label_heading):
        raise unknown(f"label column of {table}", wanted, columns)
    flags = [name for name, cells in columns.items() if _are_flags(cells)]
    unlabelled = {name: cells for name, cells in columns.items() if name != named}
    split, splits = _split_column(table, unlabelled, flags)
    others = {name: cells for name, cells in columns.items() if name != split and any(cells)}
    flags = [name for name in flags if name != split]
    by_split = f", splits in column {split}" * bool(split)
    faults = {
        row: f"names no split: {columns[split][row]!r}"
        for row, found in enumerate(splits or ())
        if split and not found
    }
    if wanted == BY_FOLDER and not named:
        return Labelling(None, None, splits, f"paths alone{by_split}", faults)
    headed = any(_is_plain_heading(name) and not name[-1].isdigit() for name in others)
    # If nothing else could be the labels, the rows that break the rule are named, however many.
    alone = not named and others.keys() <= {name for name in flags if not name.isdigit()}
    classes = {name: columns[name] for name in flags}
    if (named in flags if named else not headed) and _are_one_hot([*classes.values()], alone):
        labels, broken = _one_hot_labels(classes)
        return Labelling(
            labels, None, splits, f"a column for each class{by_split}", faults | broken
        )
    heading = named or _label_column(table, others, training)
    how = f"labels in column {heading}" if heading else "paths alone"
    return Labelling(columns[heading] if heading else None, heading, splits, how + by_split, faults)


def all_differ(cells: Sequence[str]) -> bool:
    return len(set(cells)) == len(cells)


def _label_column(table: object, columns: Columns, training: Training | None) -> str | None:
    if training:
        if training.label_heading in columns and not str(training.label_heading).isdigit():
            return training.label_heading
        columns = {
            name: cells
            for name, cells in columns.items()
            if name.isdigit() or name not in training.headings
        }
    headed = [name for name in columns if LABEL_HEADING.fullmatch(words(name))]
    if any(map(_is_plain_heading, headed)):
        likely = headed
    elif training and (known := _naming_classes(columns, training.classes)):
        likely = known
    else:
        # Not ids or row numbers.
        likely = [
            n for n, cells in columns.items() if len(cells) < FEW_ROWS or not all_differ(cells)
        ]
        likely = likely or headed
    if len(likely) > 1:
        raise Ambiguous(
            f"The labels in {table} could be in column {' or '.join(likely)}.",
            {option("label-column", name): some(columns[name]) for name in likely},
        )
    return likely[0] if likely else None


def _is_plain_heading(name: str) -> bool:
    """`class_id` settles it, but `size_class` beside `species` does not."""
    match = LABEL_HEADING.fullmatch(words(name))
    return bool(match and not match["qualifier"])


def _naming_classes(columns: Columns, classes: Collection[str]) -> list[str]:
    shares = {name: sum(cell in classes for cell in cells) for name, cells in columns.items()}
    return [name for name, share in shares.items() if 2 * share > len(columns[name])]


def _are_flags(cells: Sequence[str]) -> bool:
    """A few odd cells, such as a total, must not turn a class's column into two classes."""
    return any(cells) and sum(cell.lower() in FLAGS for cell in cells) >= MOST * len(cells)


def _are_one_hot(columns: Sequence[Sequence[str]], lenient: bool = False) -> bool:
    sums = [sum(map(_is_set, row)) for row in zip(*columns, strict=True)]
    return len(columns) > 1 and (lenient or sums.count(1) >= MOST * len(sums))


def _is_set(cell: str) -> bool:
    return FLAGS.get(cell.lower(), False)


def _one_hot_labels(columns: Columns) -> tuple[list[str], dict[int, str]]:
    labels, faults = [], {}
    for row, cells in enumerate(zip(*columns.values(), strict=True)):
        names = [name for name, cell in zip(columns, cells, strict=True) if _is_set(cell)]
        if odd := [cell for cell in cells if cell.lower() not in FLAGS]:
            faults[row] = f"has {odd[0]!r} where 0 or 1 belongs"
        elif len(names) > 1:
            faults[row] = f"has several labels: {some(names)}"
        labels.append(names[0] if names else "")
    return labels, faults


def _split_column(
    table: object, columns: Columns, flags: Sequence[str]
) -> tuple[str | None, list[str | None] | None]:
    found: dict[str, list[str | None]] = {}
    for name, cells in columns.items():
        flagged = mark(name).plain if name in flags else None
        if flagged and (words(name).startswith("is ") or not _is_class_flag(name, columns, flags)):
            otherwise = "test" if flagged == "train" else "train"
            meanings = {cell: flagged if on else otherwise for cell, on in FLAGS.items()}
            found[name] = [meanings.get(cell.lower()) for cell in cells]
        elif SPLIT_HEADING.search(words(name)) and not any(mark(cell).split for cell in set(cells)):
            raise BadInput(
                f"The column {name} of {table} holds {some(cells)}. Write train, val or test "
                "there, or rename the column if it gives no split."
            )
        elif SPLIT_HEADING.search(words(name)) or (
            not _is_plain_heading(name) and _are_splits(cells)
        ):
            found[name] = [mark(cell).split for cell in cells]
    if len({tuple(splits) for splits in found.values()}) > 1:
        raise BadInput(f"{table} gives different splits in {some(found)}. Keep one such column.")
    return next(iter(found.items()), (None, None))


def _is_class_flag(name: str, columns: Columns, flags: Sequence[str]) -> bool:
    others = [one for one in flags if one in columns and not mark(one).plain]
    return name.lower() == "valid" or (
        bool(others) and _are_one_hot([columns[one] for one in (name, *others)])
    )


def _are_splits(cells: Sequence[str]) -> bool:
    counts = Counter(cells)
    if len(counts) >= FEW_ROWS or any("/" in cell for cell in counts):
        return False
    marks = {cell: mark(cell) for cell in counts if mark(cell).split}
    mostly = 2 * sum(counts[cell] for cell in marks) > len(cells)
    # A class may be called train, so beside other words that mark is not enough.
    convincing = len({one.split for one in marks.values()}) > 1 or len(marks) == len(counts)
    tests = len(counts) <= len(SPLITS) and any(one.plain == "test" for one in marks.values())
    return (mostly and convincing) or tests
