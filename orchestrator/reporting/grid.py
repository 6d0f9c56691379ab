"""A table apart from its format, and that table as Markdown."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cell:
    text: str
    after: str = ""
    """Set smaller: the spread, and the number of runs."""
    mark: str = ""
    bold: bool = False
    number: float | None = None
    """What the page sorts by."""


@dataclass(frozen=True, kw_only=True)
class Grid:
    headings: Sequence[Sequence[str]]
    """For each column, from the outermost group down to its own."""
    rows: Sequence[Sequence[Cell]]
    stubs: int = 1
    """How many columns name a row. The others hold numbers."""
    quoted: Sequence[Sequence[Cell]] = ()
    """Rows of published figures, which are set apart."""
    caption: str = ""
    notes: Sequence[str] = field(default_factory=list)
    comments: Sequence[str] = field(default_factory=list)
    """For the author, not the reader."""
    label: str = ""

    def spans(self) -> list[list[tuple[str, int]]]:
        """For each line of the head, its headings and how many columns each covers."""
        depth = max(map(len, self.headings))
        padded = [("",) * (depth - len(one)) + tuple(one) for one in self.headings]
        grouped = [
            [
                (path[-1], len(list(same)))
                for path, same in itertools.groupby(one[:level] for one in padded)
            ]
            for level in range(1, depth)
        ]
        return [*grouped, [(one[-1], 1) for one in padded]]


def markdown(grid: Grid) -> str:
    """The table alone. Markdown has one line of headings, so each names its groups."""
    head = _line(markdown_text(", ".join(filter(None, one))) for one in grid.headings)
    rule = "|" + "---|" * grid.stubs + "---:|" * (len(grid.headings) - grid.stubs)
    return "\n".join([head, rule, *(_line(map(_cell, row)) for row in (*grid.rows, *grid.quoted))])


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(text.split()))


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(cell: Cell) -> str:
    text = markdown_text(f"{cell.text} {cell.after}")
    return (f"**{text}**" if cell.bold else text) + markdown_text(cell.mark)
