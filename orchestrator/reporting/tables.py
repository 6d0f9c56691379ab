"""Each stream's own table, with every accuracy, and the documents that tables go into."""

from collections.abc import Iterable, Sequence

from orchestrator.reporting.grid import Cell, Grid, markdown, markdown_text
from orchestrator.reporting.groups import Comparison, Spread
from orchestrator.reporting.latex import latex
from orchestrator.reporting.names import metric_heading
from orchestrator.store.metrics import THIRDS


def stream_grid(comparison: Comparison, labels: Iterable[str] = ()) -> Grid:
    uneven = ["mean_class_accuracy"] * comparison.first.scored_unevenly
    metrics = ["final_accuracy", *uneven, "incremental_accuracy", "forgetting", *THIRDS]
    full = [group.label for group in comparison.groups]
    return Grid(
        headings=[[name] for name in ("Method", "Memory", "n", *map(metric_heading, metrics))],
        rows=[
            [Cell(label), Cell(group.memory), Cell(str(len(group.records)))]
            + [_cell(group.spread(metric)) for metric in metrics]
            for label, group in zip(labels or full, comparison.groups, strict=True)
        ],
        stubs=2,
        caption=f"{comparison.title}: mean ± deviation of n runs.",
        notes=comparison.caveats(),
        comments=full,
    )


def results_markdown(comparisons: Sequence[Comparison]) -> str:
    blocks = []
    for comparison in comparisons:
        grid = stream_grid(comparison)
        blocks += [f"## {markdown_text(comparison.title)}", markdown(grid)]
        blocks += map(markdown_text, grid.notes)
    return "\n\n".join(blocks) + "\n"


def results_latex(comparisons: Sequence[Comparison]) -> str:
    return latex(stream_grid(one, _short_labels(one)) for one in comparisons)


def captioned_markdown(grids: Sequence[Grid]) -> str:
    blocks = [
        block
        for grid in grids
        for block in (markdown_text(grid.caption), markdown(grid), *map(markdown_text, grid.notes))
    ]
    return "\n\n".join(blocks or ["There are no final runs yet."]) + "\n"


def _cell(spread: Spread) -> Cell:
    mean, _, deviation = spread.text().partition(" ")
    return Cell(mean, deviation, number=spread.mean)


def _short_labels(comparison: Comparison) -> list[str]:
    """To fit a page: the method, and only the words that tell its rows apart."""
    labels = [group.label.split(" ") for group in comparison.groups]
    shared: dict[str, set[str]] = {}
    for method, *words in labels:
        shared[method] = shared.get(method, set(words)) & set(words)
    return [
        " ".join([method, *(word for word in words if word not in shared[method])])
        for method, *words in labels
    ]
