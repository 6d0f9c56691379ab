"""A report: one offline page, its tables and its figures."""

import base64
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader

from orchestrator.errors import BadInput
from orchestrator.reporting import tables
from orchestrator.reporting.figures import Plot, comparison_plots, search_plots
from orchestrator.reporting.groups import compare
from orchestrator.store.location import Location
from orchestrator.store.parts import QUICK_WARNING, Part, Row, settings_text, value_text
from orchestrator.store.record import RECORD, read_record
from orchestrator.store.sweep_folder import FINAL_CSV, REPORT, SUMMARY, TRIALS_CSV


class Report:
    def __init__(self, sweeps: Sequence[Part], runs: Sequence[Row] = ()) -> None:
        self.sweeps = sweeps
        self.comparisons = compare([*(row for sweep in sweeps for row in sweep.finals), *runs])
        self._comparison_plots = [comparison_plots(one) for one in self.comparisons]
        self._search_plots = [search_plots(one, f"sweep-{n}") for n, one in enumerate(sweeps, 1)]

    def page(self) -> str:
        environment = Environment(
            loader=PackageLoader("orchestrator.reporting", "."), autoescape=True
        )
        environment.filters.update(value=value_text, settings=settings_text, uri=_data_uri)
        quick = [one.summary.quick for one in self.sweeps] + [
            one.first.quick for one in self.comparisons
        ]
        names = [sweep.summary.name.partition("/")[0] for sweep in self.sweeps]
        return environment.get_template("report.html.j2").render(
            title=", ".join(dict.fromkeys(names)) or "Runs",
            quick_warning=QUICK_WARNING if any(quick) else None,
            comparisons=zip(self.comparisons, self._comparison_plots, strict=True),
            sweeps=zip(self.sweeps, self._search_plots, strict=True),
            headings=tables.headings,
            text_rows=tables.text_rows,
        )

    def write(self, out: Location) -> None:
        texts = {
            REPORT: self.page(),
            "results.csv": tables.results_csv(self.comparisons),
            "results.md": tables.markdown(self.comparisons),
            "results.tex": tables.latex(self.comparisons),
            "per_class.csv": tables.per_class_csv(self.comparisons),
            "accuracy_matrix.csv": tables.accuracy_matrix_csv(self.comparisons),
        }
        for name, text in texts.items():
            (out / name).write(text.encode())
        for plots in (*self._comparison_plots, *self._search_plots):
            for plot in plots:
                (out / "figures" / f"{plot.name}.pdf").write(plot.render("pdf"))


def read_places(places: Sequence[Location]) -> tuple[list[Part], list[Row]]:
    """Sweeps and single runs. Each place is a sweep, a run's folder or a record."""
    sweeps, runs = [], []
    for place in dict.fromkeys(places):
        is_file = place.is_file()
        if not is_file and (place / SUMMARY).is_file():
            sweeps += Part.read(place)
        elif record := read_record(place if is_file else place / RECORD):
            folder = place.parent if place.name == RECORD else place
            runs.append(Row(label=record.id, point={}, location=folder, record=record))
        else:
            raise BadInput(f"{place} is neither a sweep nor a run, nor a readable record.")
    return sweeps, runs


def write_outputs(results: Sequence[Part], out: Location) -> None:
    """What a sweep leaves in its own folder."""
    report = Report(results)
    (out / TRIALS_CSV).write(tables.trials_csv(results).encode())
    (out / FINAL_CSV).write(tables.results_csv(report.comparisons).encode())
    (out / REPORT).write(report.page().encode())


def _data_uri(plot: Plot) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(plot.render("svg")).decode()
