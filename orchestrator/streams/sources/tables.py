"""A text file as rows of cells, one column of which names images."""

import csv
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import BadInput, unknown
from orchestrator.streams.images import EXTENSIONS
from orchestrator.streams.sources.splits import mark
from orchestrator.streams.sources.survey import Survey, composed, is_image, without_extension
from orchestrator.streams.sources.wording import Ambiguous, option, some

LIST_TYPES = (".txt", ".csv", ".tsv", ".jsonl", ".lst", ".list")
SEPARATORS = ("==", "\t", ";", ",", "|", " ")
IMAGE_END = "|".join(map(re.escape, sorted(EXTENSIONS)))
MENTIONS_IMAGE = re.compile(rf"(?:{IMAGE_END})\b", re.IGNORECASE)
SPACED = re.compile(rf'"?+(.*?(?:{IMAGE_END})|[^\s"]++(?!.*(?:{IMAGE_END})))"?\s+"?(.*?)"?', re.I)
SAMPLED_LINES = 50

Cells = list[str]
NamesImage = Callable[[str], bool]


@dataclass(frozen=True)
class Row:
    number: int
    text: str
    cells: Cells


@dataclass(frozen=True)
class Table:
    file: Path
    header: Cells
    rows: list[Row]
    titles: int
    """Lines above the header."""
    image_places: list[int]
    """The columns that could name the images."""
    is_utf8: bool

    @property
    def width(self) -> int:
        return max(len(self.header), len(self.rows[0].cells))

    @property
    def headings(self) -> list[str]:
        """A column's number stands in for a heading that is missing or used twice."""
        given = [*self.header, *[""] * self.width][: self.width]
        return [
            name if name and name not in given[:place] else str(place + 1)
            for place, name in enumerate(given)
        ]

    def column(self, place: int) -> Cells:
        return [row.cells[place] if place < len(row.cells) else "" for row in self.rows]

    def image_place(self, wanted: str | None) -> int:
        names = [name.lower() for name in self.headings]
        if wanted is not None:
            if wanted.lower() not in names:
                raise unknown(f"image column of {self.file}", wanted, names)
            return names.index(wanted.lower())
        if len(places := self.image_places) > 1:
            raise Ambiguous(
                f"The images in {self.file} could be in column "
                f"{' or '.join(names[place] for place in places)}.",
                {option("image-column", names[at]): some(self.column(at)) for at in places},
            )
        return places[0]


def read_lines(file: Path) -> tuple[list[tuple[int, str]], bool]:
    """Also of a file that is not UTF-8, which matters only if it turns out to be a list."""
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise BadInput(f"Cannot read the list {file}: {error.strerror}.") from None
    lines = enumerate(text.replace("\0", "").split("\n"), 1)
    kept = [(number, line.strip(" ")) for number, line in lines if line.strip(' \t,;|"\x1a')]
    return kept, "\ufffd" not in text and "\0" not in text


def read_table(file: Path, survey: Survey) -> Table | None:
    """None if no line names an image, by its extension or as one that the survey found."""
    lines, is_utf8 = read_lines(file)
    has_bare_names = sum(not MENTIONS_IMAGE.search(line) for _, line in lines) > 1

    def names_image(cell: str) -> bool:
        return is_image(cell) or (has_bare_names and base_name(cell) in survey.stems)

    if not any(_may_name_image(line, names_image) for _, line in lines):
        return None
    rows = _json_rows(file, lines) if file.suffix.lower() == ".jsonl" else _rows(lines, names_image)
    rows = [row for row in rows if not row.text.startswith("#") or _is_data(row, names_image)]
    named = [row for row in rows if any(map(names_image, row.cells))]
    if not named:
        return None
    places = _image_places(named, names_image)
    start = _first_row(rows, named, places[0], names_image)
    header = rows[start - 1].cells if start else []
    header = header if len(header) > 1 or len(rows[start].cells) == 1 else []
    # A column without a heading is a spreadsheet's or a data frame's row number.
    places = [place for place in places if header[place : place + 1] != [""]] or places
    body = [row for row in rows[start:] if row.cells != header]
    return Table(file, header, body, start - bool(header), places, is_utf8)


def base_name(cell: str) -> str:
    return composed(without_extension(cell.replace("\\", "/").rpartition("/")[2]))


def sample(items: Sequence) -> Sequence:
    return items[:: len(items) // SAMPLED_LINES + 1]


def _may_name_image(line: str, names_image: NamesImage) -> bool:
    cells = [line, *line.split()[:1], *re.split('==|[\t;,|"]', line)]
    return bool(MENTIONS_IMAGE.search(line)) or any(names_image(cell.strip()) for cell in cells)


def _is_data(row: Row, names_image: NamesImage) -> bool:
    """A line that starts with # is a comment, unless that is how a name or a heading starts."""
    return not row.text.startswith("# ") and (len(row.cells) > 1 or names_image(row.cells[0]))


def _json_rows(file: Path, lines: Sequence[tuple[int, str]]) -> list[Row]:
    try:
        records = [dict(json.loads(line)) for _, line in lines]
    except (ValueError, TypeError):
        raise BadInput(f"Not every line of {file} is a JSON object.") from None
    keys = list(dict.fromkeys(key for record in records for key in record))
    return [Row(0, "", keys)] + [
        Row(
            number, line, ["" if (value := record.get(key)) is None else str(value) for key in keys]
        )
        for (number, line), record in zip(lines, records, strict=True)
    ]


def _rows(lines: Sequence[tuple[int, str]], names_image: NamesImage) -> list[Row]:
    def is_set_apart(line: str, separator: str) -> bool:
        cells = [cell for cell in _cells(line, separator) if cell]
        return len(cells) > 1 and any(map(names_image, cells))

    tried = sample([line for _, line in lines if _may_name_image(line, names_image)])
    hits = {one: sum(is_set_apart(line, one) for line in tried) for one in SEPARATORS}
    separator = next((one for one in SEPARATORS if 2 * hits[one] >= max(1, len(tried))), None)
    if separator is None:  # Paths alone.
        used = next((one for one in SEPARATORS[1:-1] if all(one in line for line in tried)), None)
        return [
            Row(n, line, _cells(line, used) if used else [line.strip('"')]) for n, line in lines
        ]
    rows = []
    for number, line in lines:
        cells = _cells(line, separator)
        spaced = len(cells) == 1 and (separator == " " or is_set_apart(line, " "))
        rows.append(Row(number, line, _cells(line, " ") if spaced else cells))
    return _spread(rows, names_image) if separator == " " else rows


def _spread(rows: list[Row], names_image: NamesImage) -> list[Row]:
    """The words after a path are one label, unless they are numbers or one of them is a split."""
    tails = [row.cells[-1].split() for row in rows if names_image(row.cells[0])]
    are_columns = len(set(map(len, tails))) == 1 and (
        all(re.fullmatch(r"[-.\d]+", word) for tail in tails for word in tail)
        or any(all(mark(word).plain for word in set(one)) for one in zip(*tails, strict=True))
    )
    if not are_columns:
        return rows
    return [
        Row(one.number, one.text, one.cells[:1] + " ".join(one.cells[1:]).split()) for one in rows
    ]


def _cells(line: str, separator: str) -> Cells:
    if separator == " ":
        spaced = SPACED.fullmatch(line.strip())
        return list(spaced.groups()) if spaced else [line]
    if separator == "==":
        return [cell.strip() for cell in line.rsplit("==", 1)]
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def _image_places(rows: Sequence[Row], names_image: NamesImage) -> list[int]:
    """Labels and row numbers can equal images' names by chance, but have no extension."""

    def distinct(test: NamesImage) -> list[int]:
        return [
            len({cell for row in rows for cell in row.cells[place : place + 1] if test(cell)})
            for place in range(max(len(row.cells) for row in rows))
        ]

    named, extended = distinct(names_image), distinct(is_image)
    places = [place for place, count in enumerate(named) if count >= 0.9 * max(named)]
    return [place for place, count in enumerate(extended) if 2 * count > len(rows)] or places


def _first_row(rows: Sequence[Row], named: Sequence[Row], image: int, test: NamesImage) -> int:
    """A line is no title just because its image is missing: it may look like the rows below."""

    def traits(row: Row) -> set[tuple[int, str]]:
        return {
            (place, re.sub(r"\d+", "0", without_extension(cell)) if place == image else cell)
            for place, cell in enumerate(row.cells)
            if cell
        }

    def has_image(row: Row) -> bool:
        return any(map(test, row.cells[image : image + 1] or row.cells))

    usual = set[tuple[int, str]]().union(*map(traits, sample([*filter(has_image, named)])))
    width = len(named[-1].cells)

    def is_row(row: Row) -> bool:
        numbered = [cell for cell in row.cells if cell] == [*map(str, range(width))]  # By pandas.
        alike = len(row.cells) == width and not numbered and bool(traits(row) & usual)
        return has_image(row) or alike

    return next(place for place, row in enumerate(rows) if is_row(row))
