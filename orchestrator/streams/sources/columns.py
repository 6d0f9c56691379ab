"""Which columns of a table hold the labels and the splits, be it text, Parquet or arrays."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.errors import BadInput, unknown
from orchestrator.streams.sources.splits import mark, words
from orchestrator.streams.sources.wording import Ambiguous, option, some

LABEL_HEADING = re.compile(
    r"(?P<qualifier>.*?)(label|class|classification|category|categorie|target|^y)(e?s)?"
    r"( ?(id|name|idx|index|no|number|code)s?)?"
)
SPLIT_HEADING = re.compile(r"\b(split|partition)$")
FLAGS = {"0": False, "0.0": False, "false": False, "": False, "1": True, "1.0": True, "true": True}
BY_FOLDER = "folder"
"""As a label column: the class is the folder that the image lies in."""
FEW_ROWS = 10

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
    flags = [name for name, cells in columns.items() if _are_flags(cells) and not name.isdigit()]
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
    plainly_headed = [name for name in others if _is_plain_heading(name) and words(name) == name]
    if (named in flags if named else not plainly_headed) and _are_one_hot(
        [columns[name] for name in flags], lenient=not named and others.keys() <= set(flags)
    ):
        rows = zip(*(columns[name] for name in flags), strict=True)
        hot = [
            [n for n, cell in zip(flags, row, strict=True) if FLAGS[cell.lower()]] for row in rows
        ]
        faults |= {row: f"has several labels: {some(on)}" for row, on in enumerate(hot) if on[1:]}
        labels = [names[0] if names else "" for names in hot]
        return Labelling(labels, None, splits, f"a column for each class{by_split}", faults)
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
    return any(cells) and all(cell.lower() in FLAGS for cell in cells)


def _are_one_hot(columns: Sequence[Sequence[str]], lenient: bool = False) -> bool:
    """With `lenient`, also if many rows break the rule: nothing else could be the labels."""
    sums = [sum(FLAGS[cell.lower()] for cell in row) for row in zip(*columns, strict=True)]
    return len(columns) > 1 and (lenient or sums.count(1) >= 0.9 * len(sums))


def _split_column(
    table: object, columns: Columns, flags: Sequence[str]
) -> tuple[str | None, list[str | None] | None]:
    found: dict[str, list[str | None]] = {}
    for name, cells in columns.items():
        commonest = Counter(cells).most_common(FEW_ROWS)
        marks = {cell: mark(cell) for cell, _ in commonest if mark(cell).split}
        mostly = 2 * sum(count for cell, count in commonest if cell in marks) > len(cells)
        # A class may be called train, so beside other words one mark is not enough.
        convincing = len({one.split for one in marks.values()}) > 1 or len(marks) == len(commonest)
        flagged = mark(name).plain if name in flags else None
        if flagged and (words(name).startswith("is ") or not _is_class_flag(name, columns, flags)):
            otherwise = "test" if flagged == "train" else "train"
            found[name] = [flagged if FLAGS[cell.lower()] else otherwise for cell in cells]
        elif SPLIT_HEADING.search(words(name)) and not marks:
            raise BadInput(
                f"The column {name} of {table} holds {some(cells)}. Write train, val or test "
                "there, or rename the column if it gives no split."
            )
        elif SPLIT_HEADING.search(words(name)) or (
            mostly and convincing and len(commonest) < FEW_ROWS and _may_be_splits(name, marks)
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


def _may_be_splits(heading: str, marks: Collection[str]) -> bool:
    return not _is_plain_heading(heading) and not any("/" in cell for cell in marks)
