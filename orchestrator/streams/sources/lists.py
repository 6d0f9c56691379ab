"""Lists of labelled images: `path label`, `path==label`, or a table with or without a header."""

import csv
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from orchestrator.errors import BadInput, unknown
from orchestrator.streams.images import EXTENSIONS
from orchestrator.streams.longtail import LongTail
from orchestrator.streams.sources.files import TEST_NAMES, TRAIN_NAMES, Entry, Listing, composed

LIST_TYPES = (".txt", ".csv", ".tsv")
SEPARATORS = ("==", "\t", ";", ",", "|", " ")
IMAGE_END = "|".join(map(re.escape, sorted(EXTENSIONS)))
SPACED = re.compile(rf'"?(.*?(?:{IMAGE_END}))"?\s+"?(.*?)"?', re.IGNORECASE)
LABEL_HEADING = re.compile("label|class|categor|target", re.IGNORECASE)
NO_LABEL = re.compile(r"|-1|NaN|<NA>|NULL|[Nn]/[Aa]|#N/A|#[A-Z/0]+[!?]")
"""What data sets, data frames and spreadsheets write where there is none."""
NO_NUMBER = ("nan", "na", "none", "null")
"""What Python and R write for a missing number. Among names, these can be classes."""
LAYOUTS = ("{path}", "{list}/{path}", "{label}/{path}", "{list}/{label}/{path}") + tuple(  # noqa: RUF005
    f"{images}/{rest}" for images in ("Images", "images") for rest in ("{path}", "{label}/{path}")
)
"""Where a listed path may lie under the image root. VFN-LT's is Images/{label}/{path}."""
SAMPLED_LINES = 50


@dataclass(frozen=True)
class Line:
    where: str
    path: str
    label: str


def find(source: Path, recipe: LongTail) -> dict[str, Path]:
    """Each split's list. A name given as an option may be relative to the source."""
    folder = source if source.is_dir() else source.parent
    files = {file.name.lower(): file for file in sorted(folder.iterdir()) if file.is_file()}
    found = {}
    for split, given, names in (
        ("train", recipe.train_list or (source.is_file() and source.name), TRAIN_NAMES),
        ("test", recipe.test_list, TEST_NAMES),
    ):
        usual = [files[name + end] for name in names for end in LIST_TYPES if name + end in files]
        if given:
            found[split] = _beside(folder, given)
        elif usual and (split == "train" or found):
            if rivals := [file for file in usual[1:] if file.stem == usual[0].stem]:
                raise BadInput(f"Choose {usual[0]} or {rivals[0].name} with --{split}-list.")
            found[split] = usual[0]
    if found and "train" not in found:
        raise BadInput("A test list needs a training list too. Pass --train-list.")
    return found


def read(files: Mapping[str, Path], folder: Path, recipe: LongTail) -> Listing:
    listing = Listing()
    root = _beside(folder, recipe.image_root) if recipe.image_root else folder
    prefix = (recipe.strip_prefix or "").replace("\\", "/")
    for split, file in files.items():
        lines = [
            replace(line, path=line.path.removeprefix(prefix).lstrip("/"))
            if prefix and line.path.startswith(prefix)
            else line
            for line in _labelled([*_parse(file, recipe, listing.problems)], listing.problems)
        ]
        layout = _choose_layout(root, file, lines)
        listing.entries += [
            Entry(split, _class_name(line.label), _locate(root, layout, file, line), line.where)
            for line in lines
        ]
    return listing


def _beside(folder: Path, given: str) -> Path:
    path = Path(given).expanduser()
    return folder / path if (folder / path).exists() else path.absolute()


def _parse(file: Path, recipe: LongTail, problems: list[str]) -> Iterator[Line]:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8 text; save it as that")
        raise BadInput(f"Cannot read the list {file}: {cause}.") from None
    rows = [
        (number, line.strip(" "))
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip(' \t,;|"\x1a') and (_separator(line) or not line.lstrip().startswith("#"))
    ]
    start = next((place for place, (_, line) in enumerate(rows) if _separator(line)), None)
    if start is None:
        raise BadInput(f"No line of {file} holds an image's file name and a label.")
    separator = _separator(rows[start][1]) or " "
    first = _cells(rows[start][1], separator)
    header = _cells(rows[start - 1][1], separator) if start else []
    image, label = _columns(file, header if len(header) > 1 else [], first, recipe)
    for place, (number, line) in enumerate(rows):
        if place < start and not re.search(rf"(?i){IMAGE_END}", line):
            continue  # A title or the header.
        where, cells = f"{file.name}, line {number}", _cells(line, separator)
        if len(cells) == 1:
            cells = _cells(line, " ")
        if max(image, label) >= len(cells) or NO_LABEL.fullmatch(cells[label]) or not cells[image]:
            problems.append(f"{where} is cut off or has no label: {line[:200]!r}")
        elif any(cells[max(len(first), len(header)) :]):
            problems.append(f"{where} has more columns than the first: {line[:200]!r}")
        else:
            yield Line(where, cells[image].replace("\\", "/"), cells[label])


def _labelled(lines: list[Line], problems: list[str]) -> list[Line]:
    missing = [line for line in lines if line.label.lower() in NO_NUMBER]
    kept = [line for line in lines if line.label.lower() not in NO_NUMBER]
    if not (missing and kept and all(_class_name(line.label).isdecimal() for line in kept)):
        return lines
    problems += [f"{one.where} has no label: {one.label!r} stands among numbers" for one in missing]
    return kept


def _separator(line: str) -> str | None:
    """The first that sets an image's name apart from something else."""
    for separator in SEPARATORS:
        cells = [cell for cell in _cells(line, separator) if cell]
        if len(cells) > 1 and any(map(_is_image, cells)):
            return separator
    return None


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        spaced = SPACED.fullmatch(line.strip())
        return list(spaced.groups()) if spaced else [line]
    if separator == "==":
        return [cell.strip() for cell in line.rsplit("==", 1)]
    try:
        return [
            cell.strip()
            for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        ]
    except csv.Error:
        return [line]


def _is_image(cell: str) -> bool:
    return PurePosixPath(cell).suffix.lower() in EXTENSIONS


def _columns(file: Path, header: list[str], first: list[str], recipe: LongTail) -> tuple[int, int]:
    names = [name.lower() for name in header]
    names += [str(number + 1) for number in range(len(names), len(first))]

    def chosen(kind: str, wanted: str | None, possible: Sequence[int]) -> int:
        if wanted is not None:
            if wanted.lower() not in names:
                raise unknown(f"{kind} column of {file}", wanted, names)
            return names.index(wanted.lower())
        if len(possible) != 1:
            choices = " or ".join(names[place] for place in possible)
            raise BadInput(
                f"The {kind}s in {file} could be in column {choices}. Choose with --{kind}-column."
            )
        return possible[0]

    images = [place for place, cell in enumerate(first) if _is_image(cell)]
    image = chosen("image", recipe.image_column, images)
    filled = [place for place, cell in enumerate(first) if cell and place != image]
    named = [place for place, name in enumerate(names) if LABEL_HEADING.search(name)]
    likely = [place for place in named if place != image]
    # A column without a heading is a spreadsheet's or a data frame's row number.
    headed = [place for place in filled if names[place]]
    return image, chosen("label", recipe.label_column, likely or headed or filled)


def _class_name(label: str) -> str:
    """Spellings that look alike name one class. 1.000 is left alone: it may be a thousand."""
    number = re.fullmatch(r"(\d{1,18})(\.0{1,2}|\.0{4,})?", label)
    return str(int(number[1])) if number else composed(" ".join(label.split()))


def _choose_layout(root: Path, file: Path, lines: Sequence[Line]) -> str:
    sample = lines[:: len(lines) // SAMPLED_LINES + 1]
    hits = {
        layout: sum(os.path.isfile(_locate(root, layout, file, line)) for line in sample)
        for layout in LAYOUTS
    }
    if any(hits.values()) or not sample:
        return max(hits, key=hits.__getitem__)
    path, advice = sample[0].path, "Pass --image-root, or --strip-prefix."
    for cut in (slash.end() for slash in re.finditer("/", path)):
        if os.path.isfile(_locate(root, "{path}", file, replace(sample[0], path=path[cut:]))):
            advice = f"Pass --strip-prefix {path[:cut]!r}."
            break
    raise BadInput(
        f"The images that {file} lists are not in {root}: {sample[0].where} has {path}. {advice}"
    )


def _locate(root: Path, layout: str, file: Path, line: Line) -> Path:
    relative = layout.format(path=line.path, label=line.label, list=file.stem)
    spellings = [relative, composed(relative), unicodedata.normalize("NFD", relative)]
    paths = [root / spelling for spelling in dict.fromkeys(spellings)]
    return paths[0] if len(paths) == 1 else next(filter(os.path.isfile, paths), paths[0])
