"""A table as LaTeX floats that fit a two-column article."""

import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace

from orchestrator.reporting.grid import Cell, Grid

NEEDS = r"% Needs \usepackage{booktabs}. With graphicx, a table shrinks to fit a narrower page."
# In points: a column and a page of the article class, and a character at \footnotesize.
COLUMN, PAGE, CHARACTER, GAP = 229, 469, 4.1, 10
# A table up to this much wider than the page is shrunk, not broken.
SHRINKS = 1.08
LINES_IN_A_FLOAT = 40
SIGNS = {
    "\\": r"$\backslash$", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": "$<$",
    ">": "$>$", "|": "$|$", "±": r"$\pm$", "–": "--", "×": r"$\times$", "†": r"$^\dagger$",
    "‡": r"$^\ddagger$", "✓": r"$\surd$", "−": "$-$", "≈": r"$\approx$", "→": r"$\to$",
} | {sign: f"\\{sign}" for sign in "&%$#_{}"}  # fmt: skip
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":
    _word = unicodedata.name(_letter).split()[-1].lower().replace("lamda", "lambda")
    SIGNS[_letter] = f"$\\{_word.title() if _letter.isupper() else _word}$"


def latex(grids: Iterable[Grid]) -> str:
    return "\n".join([NEEDS, *(line for grid in grids for line in _floats(grid))]) + "\n"


def latex_text(text: str) -> str:
    return "".join(SIGNS.get(character, character) for character in " ".join(text.split()))


def _floats(grid: Grid) -> list[str]:
    """Too many columns go on in a panel below, and too many rows in another float."""
    widths = _widths(grid)
    kind = "table" if sum(widths) <= COLUMN else "table*"
    panels = [
        _panel(grid, columns, slice(start, start + LINES_IN_A_FLOAT))
        for columns in _columns_that_fit(grid, widths)
        for start in range(0, len(grid.rows), LINES_IN_A_FLOAT)
    ]
    tallest = max(len(one.rows) + len(one.quoted) + len(one.spans()) + 1 for one in panels)
    at_once = max(1, LINES_IN_A_FLOAT // tallest)
    lines = [f"% {' '.join(comment.split())}" for comment in grid.comments]
    for start in range(0, len(panels), at_once):
        caption = f"{{{latex_text(grid.caption)}}}" + rf"\label{{{grid.label}}}" * bool(grid.label)
        lines += [
            rf"\begin{{{kind}}}[tp]",
            r"\centering",
            r"\caption" + ("{Continued.}" if start else caption),
            r"\smallskip\footnotesize\setlength{\tabcolsep}{5pt}\providecommand{\resizebox}[3]{#3}",
            *(line for panel in panels[start : start + at_once] for line in _tabular(panel)),
        ]
        if grid.notes and not start:
            notes = latex_text(" ".join(grid.notes))
            # A path has no place at which to break, so it gets one after each slash.
            notes = notes.replace("/", r"/\allowbreak{}")
            lines.append(rf"\parbox{{\linewidth}}{{\raggedright {notes}}}")
        lines += [rf"\end{{{kind}}}", ""]
    return lines


def _widths(grid: Grid) -> list[float]:
    def width(cell: Cell) -> float:
        return len(cell.text) + len(cell.mark) + 0.85 * len(cell.after)

    columns = zip(grid.headings, *grid.rows, *grid.quoted, strict=True)
    return [GAP + CHARACTER * max(len(head[-1]), *map(width, cells)) for head, *cells in columns]


def _columns_that_fit(grid: Grid, widths: Sequence[float]) -> list[list[int]]:
    """Breaks fall between the outermost groups of headings that fit a page."""
    room = max(PAGE / 2, SHRINKS * PAGE - sum(widths[: grid.stubs]))
    numbers = range(grid.stubs, len(widths))
    blocks = [[column] for column in numbers]
    for depth in reversed(range(1, max(map(len, grid.headings)))):
        paths = [one[:depth] for one in grid.headings]
        wider = [list(same) for _, same in itertools.groupby(numbers, paths.__getitem__)]
        if all(sum(widths[column] for column in block) <= room for block in wider):
            blocks = wider
    panels: list[list[int]] = []
    for block in blocks:
        if panels and sum(widths[column] for column in (*panels[-1], *block)) <= room:
            panels[-1] += block
        else:
            panels.append(block)
    return [[*range(grid.stubs), *panel] for panel in panels]


def _panel(grid: Grid, columns: Sequence[int], rows: slice) -> Grid:
    quoted = grid.quoted if rows.stop >= len(grid.rows) else ()
    return replace(
        grid,
        headings=[grid.headings[column] for column in columns],
        rows=[[row[column] for column in columns] for row in grid.rows[rows]],
        quoted=[[row[column] for column in columns] for row in quoted],
    )


def _tabular(grid: Grid) -> list[str]:
    kinds = "l" * grid.stubs + "r" * (len(grid.headings) - grid.stubs)
    lines = [rf"\sbox0{{\begin{{tabular}}{{@{{}}{kinds}@{{}}}}", r"\toprule"]
    *groups, own = grid.spans()
    for spans in groups:
        lines.append(_line(rf"\multicolumn{{{n}}}{{c}}{{{latex_text(text)}}}" for text, n in spans))
        ends = zip(spans, itertools.accumulate(n for _, n in spans), strict=True)
        lines += [rf"\cmidrule(lr){{{end - n + 1}-{end}}}" for (text, n), end in ends if text]
    lines.append(_line(_cell(Cell(text)) for text, _ in own))
    for rows in filter(None, (grid.rows, grid.quoted)):
        lines += [r"\midrule", *(_line(map(_cell, row)) for row in rows)]
    return [
        *lines,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi\par\smallskip",
    ]


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(cell: Cell) -> str:
    text = latex_text(cell.text)
    # In braces, so that a leading [ or * is no argument of the line break before it.
    text = rf"\textbf{{{text}}}" if cell.bold else f"{{{text}}}"
    after = latex_text(cell.after).replace(" ", r"\,")
    after = rf"\,{{\scriptsize {after}}}" if after else ""
    return text + after + (rf"\rlap{{$^{{{cell.mark}}}$}}" if cell.mark else "")
