"""Which of a folder's tables are lists of its images, and for which split each one is."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.store.manifest import SPLITS
from orchestrator.streams.sources.columns import FEW_ROWS, all_differ
from orchestrator.streams.sources.splits import mark, strictest, without_split, words
from orchestrator.streams.sources.survey import Survey, composed, is_image
from orchestrator.streams.sources.tables import (
    LIST_TYPES,
    MENTIONS_IMAGE,
    Table,
    base_name,
    read_lines,
    read_table,
)
from orchestrator.streams.sources.wording import Ambiguous, option, some

OTHER_TABLES = (".xlsx", ".xls", ".ods", ".numbers", ".mat", ".parquet")
OTHER_TEXTS = (".json", ".xml", ".yaml", ".yml")


def split_of(file: Path, survey: Survey) -> str | None:
    """By its name, or else by the folder that it lies in."""
    folders = Path(survey.name(file)).parts[:-1] if file.is_relative_to(survey.root) else ()
    return mark(file.stem).split or strictest(mark(folder).plain for folder in folders)


def given_table(file: Path, images: Survey) -> Table:
    if table := read_table(file, images):
        return table
    if not read_lines(file)[1]:
        raise BadInput(f"{file} is not Parquet, .npz or a list in UTF-8 text. Save a table as CSV.")
    raise BadInput(
        f"No line of {file} names an image, by a file's name or as one of those in {images.root}. "
        "If they lie elsewhere, pass --image-root."
    )


def find_lists(files: Sequence[Path], images: Survey) -> list[Table]:
    # A file with an image's own name describes that image alone.
    texts = [
        file
        for file in files
        if file.suffix.lower() in LIST_TYPES
        if mark(file.stem).split or composed(file.stem) not in images.stems
    ]
    tables = (read_table(file, images) for file in texts)
    return [table for table in tables if table and _is_a_list(table, images)]


def _is_a_list(table: Table, images: Survey) -> bool:
    """Not a text that mentions an image, nor class names whose numbers some images share."""
    place, rows = table.image_places[0], len(table.rows)
    cells = table.column(place)
    extended = sum(map(is_image, cells))
    if mark(table.file.stem).split and 2 * extended >= rows:
        return True
    known = sum(base_name(cell) in images.stems for cell in cells)
    others = [table.column(other) for other in range(table.width) if other != place]
    if not extended and all(map(str.isdecimal, cells)) and all(map(all_differ, others)):
        return bool(mark(table.file.stem).split) or 2 * known > len(images.images)
    return known > 1 and 2 * known >= min(rows + table.titles, len(images.images))


def choose_lists(
    given: Mapping[str, Table], found: Sequence[Table], survey: Survey
) -> tuple[dict[str, list[Table]], Table | None]:
    """Each split's, and the table that labels them if they have paths alone.

    A list that nothing marks stands in the training list's place.
    """
    unmarked = [one for one in found if not split_of(one.file, survey)]
    trains = [one for one in found if split_of(one.file, survey) == "train"]
    trains = [given["train"]] if "train" in given else trains
    lookup = None
    if len(unmarked) == len(trains) == 1 and trains[0].width == 1 < unmarked[0].width:
        lookup, found = unmarked[0], [one for one in found if one is not unmarked[0]]
    chosen, families = {}, {mark(table.file.stem).rest for table in given.values()}
    folds = {without_split(table.file.stem) for table in given.values()}
    for split in SPLITS:
        tables = [one for one in found if (split_of(one.file, survey) or "train") == split]
        if split in given:
            tables = [given[split]]
        elif given:
            twins = [one for one in tables if mark(one.file.stem).rest in families]
            plain = [one for one in tables if mark(one.file.stem).plain]
            same_fold = [one for one in twins if without_split(one.file.stem) in folds]
            tables = same_fold or twins or plain or tables * (split != "validation")
        if len(tables) > 1 and not _are_parts(tables, survey):
            names = [survey.name(table.file) for table in tables]
            readings = {option(f"{split}-list", name): "reads that one" for name in names}
            for table, name in zip(tables, names, strict=True):
                if not split_of(table.file, survey):
                    readings[option("test-list", name)] = "tests on that one"
            raise Ambiguous(f"{survey.root} has several lists: {some(names)}.", readings)
        if tables:
            chosen[split] = tables
    return chosen, lookup


def _are_parts(tables: Sequence[Table], survey: Survey) -> bool:
    """Lists of one name, each in a folder with images of its own, as metadata.csv is."""
    if len({table.file.name for table in tables}) > 1:
        return False
    folders = {image.parent for image in survey.images}
    homes = folders | {above for folder in folders for above in folder.parents}
    return all(table.file.parent in homes for table in tables)


def refuse_unread(files: Collection[Path], survey: Survey, images: int) -> None:
    """Files that seem to label or split the images, in a form that is not read."""

    def is_about_images(file: Path) -> bool:
        kind = file.suffix.lower()
        if kind not in LIST_TYPES + OTHER_TEXTS:
            return kind in OTHER_TABLES
        lines = read_lines(file)[0]
        if kind in OTHER_TEXTS:
            return 2 * sum(len(MENTIONS_IMAGE.findall(line)) for _, line in lines) > FEW_ROWS
        a_row_each = images >= FEW_ROWS and 0 <= len(lines) - images <= 2
        return a_row_each or bool(lines and (mark(file.stem).plain or "split" in words(file.stem)))

    if names := [survey.name(file) for file in files if is_about_images(file)]:
        raise Ambiguous(
            f"{some(names)} in {survey.root} may label or split the images, but cannot be read "
            "as a list of them. Write a CSV file with each image's name, label and any split.",
            {option("ignore", *names): "does without them"},
        )
