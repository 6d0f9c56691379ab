"""A report: one offline page, its tables and its figures."""

from collections import Counter
from collections.abc import Sequence

from orchestrator.errors import BadInput
from orchestrator.reporting import sheets, tables
from orchestrator.reporting.charts import Chart, Styles
from orchestrator.reporting.groups import compare
from orchestrator.reporting.html_page import SearchSection, TableSection, render_page
from orchestrator.reporting.latex import latex
from orchestrator.reporting.paper import PaperTable, TableOptions, lay_out
from orchestrator.reporting.plots import Plots
from orchestrator.reporting.search_plots import search_charts
from orchestrator.reporting.ties import Ranking
from orchestrator.store.location import Location
from orchestrator.store.parts import Part, Row
from orchestrator.store.record import RECORD, read_record
from orchestrator.store.sweep_folder import FINAL_CSV, REPORT, SUMMARY, TRIALS_CSV

# Importance takes seconds, which a launch spends only on a sweep that trained for this long.
IMPORTANCE_SECONDS = 60


class Report:
    def __init__(
        self,
        sweeps: Sequence[Part],
        runs: Sequence[Row] = (),
        options: TableOptions | None = None,
        with_importance: bool = True,
    ) -> None:
        options = options or TableOptions()
        self.comparisons = compare(runs, sweeps)
        layouts = lay_out(self.comparisons, options)
        styles = Styles(
            {one.name: one.first.first.method for layout in layouts for one in layout.lines}.items()
        )
        self.tables = [_section(PaperTable(layout, options), styles) for layout in layouts]
        self.searches = [
            SearchSection(part, ranking, search_charts(part, ranking, with_importance))
            for part, ranking in zip(sweeps, map(Ranking.of, sweeps), strict=True)
        ]

    def page(self) -> str:
        return render_page(self.tables, self.searches)

    def charts(self) -> dict[str, Chart]:
        """By the name of its file."""
        charts = [chart for one in self.tables for chart in one.across]
        charts += [chart for one in self.tables for _, own in one.columns for chart in own]
        charts += [chart for one in self.searches for chart in one.charts]
        named, counts = {}, Counter[str]()
        for chart in charts:
            counts[chart.name] += 1
            named[chart.name + f"_{counts[chart.name]}" * (counts[chart.name] > 1)] = chart
        return named

    def texts(self) -> dict[str, str]:
        grids = [one.table.grid() for one in self.tables]
        return {
            REPORT: self.page(),
            "table.md": tables.captioned_markdown(grids),
            "table.tex": latex(grids),
            "results.csv": sheets.results_csv(self.comparisons),
            "results.md": tables.results_markdown(self.comparisons),
            "results.tex": tables.results_latex(self.comparisons),
            "per_class.csv": sheets.per_class_csv(self.comparisons),
        }

    def write(self, out: Location) -> list[str]:
        """Returns what the user should know about the files."""
        from orchestrator.reporting.figures import pdf

        files = {name: text.encode() for name, text in self.texts().items()}
        files |= sheets.accuracy_matrix_files(self.comparisons)
        for name, content in files.items():
            (out / name).write(content)
        for name, chart in self.charts().items():
            (out / "figures" / f"{name}.pdf").write(pdf(chart))
        if sheets.WHOLE_MATRIX not in files:
            (out / sheets.WHOLE_MATRIX).delete()  # An earlier report's would mislead.
            return []
        return [f"{sheets.MATRIX} has the last task's rows only; {sheets.WHOLE_MATRIX} has all."]


def _section(table: PaperTable, styles: Styles) -> TableSection:
    plots = Plots(table.layout, styles, table.metrics[0])
    columns = [
        (", ".join(filter(None, table.layout.headings(column))), charts)
        for column, charts in plots.of_columns().items()
    ]
    return TableSection(table, plots.across_conditions(), columns)


def read_places(places: Sequence[Location]) -> tuple[list[Part], list[Row]]:
    """Sweeps and single runs. Each place is a sweep, a run's folder or a record."""
    sweeps, runs = [], []
    for place in dict.fromkeys(places):
        is_file = place.is_file()
        if not is_file and (place / SUMMARY).is_file():
            sweeps += Part.read(place)
        elif record := read_record(place if is_file else place / RECORD):
            folder = place.parent if place.name == RECORD else place
            runs.append(Row(label=record.id, settings={}, location=folder, record=record))
        else:
            raise BadInput(f"{place} is neither a sweep nor a run, nor a readable record.")
    return sweeps, runs


def write_outputs(parts: Sequence[Part], out: Location) -> None:
    """What a sweep leaves in its own folder."""
    seconds = sum(row.record.train_seconds for one in parts for row in one.trials if row.record)
    report = Report(parts, with_importance=seconds > IMPORTANCE_SECONDS)
    (out / TRIALS_CSV).write(sheets.trials_csv(parts).encode())
    (out / FINAL_CSV).write(sheets.results_csv(report.comparisons).encode())
    (out / REPORT).write(report.page().encode())
