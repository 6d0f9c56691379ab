"""The report as one offline page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader

from orchestrator.reporting import svg
from orchestrator.reporting.answers import Answer, search_answer, table_answer
from orchestrator.reporting.charts import Chart
from orchestrator.reporting.grid import Cell, Grid
from orchestrator.reporting.names import METRIC_NAMES, metric_heading, number_text
from orchestrator.reporting.paper import PaperTable
from orchestrator.reporting.tables import stream_grid
from orchestrator.reporting.ties import Ranking
from orchestrator.store.parts import QUICK_WARNING, Part, settings_text, value_text
from orchestrator.store.record import METRICS as ACCURACIES


@dataclass(frozen=True)
class TableSection:
    table: PaperTable
    across: Sequence[Chart]
    columns: Sequence[tuple[str, Sequence[Chart]]]
    """Each condition's heading and figures."""


@dataclass(frozen=True)
class SearchSection:
    part: Part
    ranking: Ranking
    charts: Sequence[Chart]

    @property
    def answer(self) -> Answer:
        return search_answer(self.part, self.ranking)

    def grid(self) -> Grid:
        ranking, searched = self.ranking, self.part.summary.searched
        metrics = list(dict.fromkeys([ranking.metric, *ACCURACIES]))
        rows = []
        for rank, row in ranking.order:
            tie = "tied" if row in ranking.tied else "behind" * (row in ranking.scores)
            cells = [_plain(rank), _plain(int(row.number)), Cell(row.id), Cell(row.state())]
            cells += [Cell("winner", bold=True) if row is ranking.winner else Cell(tie)]
            cells += [_plain(len(row.seeds) or None)]
            for metric in metrics:
                score = row.score(metric)
                cells.append(
                    Cell("" if score is None else number_text(metric, score), number=score)
                )
            rows.append(cells + [_plain(row.settings.get(name, "")) for name in searched])
        names = ["Rank", "Trial", "ID", "State", "Standing", "Seeds", *map(metric_heading, metrics)]
        return Grid(
            headings=[[name] for name in (*names, *searched)],
            rows=rows,
            stubs=0,
            caption=f"Ranked by {METRIC_NAMES[ranking.metric]} on validation. A tied trial cannot "
            "be told from the winner on that much data.",
        )


def render_page(tables: Sequence[TableSection], searches: Sequence[SearchSection]) -> str:
    environment = Environment(
        loader=PackageLoader("orchestrator.reporting", "page"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(settings=settings_text)
    environment.globals.update(svg=svg, stream_grid=stream_grid)
    summaries = [one.part.summary for one in searches]
    groups = [group for one in tables for group in one.table.layout.groups]
    quick = any(one.quick for one in summaries) or any(one.first.quick for one in groups)
    return environment.get_template("report.html.j2").render(
        title=", ".join(dict.fromkeys(one.name.partition("/")[0] for one in summaries)) or "Runs",
        quick_warning=QUICK_WARNING if quick else None,
        unfinished=not all(one.part.complete for one in searches),
        answers=_answers(tables, searches),
        commands=dict.fromkeys(one.command for one in summaries if one.command),
        tables=tables,
        searches=searches,
    )


def _answers(tables: Sequence[TableSection], searches: Sequence[SearchSection]) -> list[Answer]:
    """One search's winner is its first on validation, whatever its runners-up score on test."""
    found = [one.answer for one in searches if one.part.summary.planned]
    if not tables:
        return found
    layout, metric = tables[0].table.layout, tables[0].table.metrics[0]
    if len(found) == 1 and all(group.sweep and group.sweep.planned for group in layout.groups):
        return found
    leader = table_answer(layout, metric)
    return [leader] if leader else found


def _plain(value: Any) -> Cell:
    number = value if isinstance(value, int | float) else None
    return Cell("" if value is None else value_text(value), number=number)
