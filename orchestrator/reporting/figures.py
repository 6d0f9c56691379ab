"""The figures of a report."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, MaxNLocator, NullFormatter

from orchestrator.errors import is_number
from orchestrator.reporting.groups import Comparison, Group
from orchestrator.reporting.importance import importances
from orchestrator.store.parts import Part, ranked, value_text
from orchestrator.store.record import CONFUSION, FORMAT

NAMED_CURVES, DRAWN_CURVES, DRAWN_GROUPS, DRAWN_CONFUSIONS = 5, 100, 10, 6
# A larger confusion matrix is summed into this many bins a side.
CONFUSION_BINS = 200
STYLE: Any = {
    "text.parse_math": False,  # A $ in a name is a dollar.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure

    def render(self, kind: str) -> bytes:
        buffer = io.BytesIO()
        with _styled():
            self.figure.savefig(buffer, format=kind, dpi=150)
        return buffer.getvalue()


def comparison_plots(comparison: Comparison) -> list[Plot]:
    first, groups = comparison.first, comparison.groups[:DRAWN_GROUPS]
    label = _accuracy_label(first.split, first.quick)
    some = f" The first {DRAWN_GROUPS} rows." * (len(comparison.groups) > DRAWN_GROUPS)
    with _styled():
        found: dict[str, tuple[str, Figure | None]] = {
            "tasks": (
                f"Accuracy by task; bands are ± one deviation.{some}",
                _by_task(groups, label),
            ),
            "thirds": (f"Final accuracy by class size.{some}", _thirds(groups, label)),
            "profile": ("Training images per class.", _profile(first.stream)),
        }
        for number, group in enumerate(groups[:DRAWN_CONFUSIONS], 1):
            caption = f"Confusion after the last task, as shares of each true class: {group.label}."
            found[f"confusion-{number}"] = (caption, _confusion(group, label))
    return [
        Plot(f"{comparison.key}-{name}", caption, figure)
        for name, (caption, figure) in found.items()
        if figure
    ]


def search_plots(results: Part, prefix: str) -> list[Plot]:
    summary, plots = results.summary, []
    label, done = (
        _accuracy_label("validation", summary.quick),
        ranked(results.trials, summary.metric),
    )
    points, scores = [row.point for row in done], [row.score(summary.metric) or 0 for row in done]
    with _styled():
        if any(row.record and row.record.accuracies for row in results.trials):
            caption = f"Each trial's {summary.metric} by task."
            plots.append(Plot(f"{prefix}-trials", caption, _trials(results, label)))
        if done and summary.searched:
            caption = f"The completed trials' {summary.metric} against each setting."
            plots.append(Plot(f"{prefix}-settings", caption, _scatter(points, scores, label)))
        if shares := importances(points, scores):
            caption = f"Importance, by a random forest on {len(done)} trials; rough below 20."
            plots.append(Plot(f"{prefix}-importance", caption, _importance(shares, summary.quick)))
    return plots


def _by_task(groups: Sequence[Group], label: str) -> Figure | None:
    figure, axes = _figure(height=3.6 + 0.3 * len(groups))
    lines, names = [], []
    for number, group in enumerate(groups):
        # A group with nothing completed shows how far its furthest run has come.
        furthest = max(group.started, key=lambda record: len(record.accuracies))
        curves = np.array([record.accuracies for record in group.records or [furthest]])
        if curves.size:
            tasks, mean = np.arange(curves.shape[1]) + 1, curves.mean(0)
            lines += axes.plot(tasks, mean, "o-", color=f"C{number}", markersize=3)
            names.append(group.label + " (unfinished)" * (not group.records))
            if len(curves) > 1:
                band = curves.std(0, ddof=1)
                axes.fill_between(
                    tasks, mean - band, mean + band, color=f"C{number}", alpha=0.2, lw=0
                )
    if not lines:
        return None
    _task_axes(axes, label)
    _legend(figure, lines, names)
    return figure


def _thirds(groups: Sequence[Group], label: str) -> Figure | None:
    done = [(number, group) for number, group in enumerate(groups) if group.records]
    if not done:
        return None
    figure, axes = _figure(height=3 + 0.3 * len(done))
    parts, width, bars = ("head", "middle", "tail"), 0.8 / len(done), []
    for place, (number, group) in enumerate(done):
        spreads = [group.spread(part) for part in parts]
        means, errors = np.array([[one.mean, one.deviation] for one in spreads], float).T
        left = np.arange(3) - 0.4 + (place + 0.5) * width
        bars.append(axes.bar(left, means, width, yerr=errors, color=f"C{number}"))
    axes.set_xticks(range(3), parts)
    axes.set_ylabel(label)
    _legend(figure, bars, [group.label for _, group in done])
    return figure


def _profile(stream: dict[str, Any]) -> Figure:
    figure, axes = _figure(height=2.4)
    counts, sizes = stream["train_counts"], stream["task_sizes"]
    in_odd_task = np.repeat(np.arange(len(sizes)) % 2, sizes)
    for shade, colour in enumerate(("C0", "0.6")):
        axes.stairs(np.where(in_odd_task == shade, counts, 0), fill=True, color=colour)
    axes.set_xlabel("Classes in order of arrival; the colour changes with the task")
    axes.set_ylabel("Images" + ", QUICK run" * stream["quick"])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _confusion(group: Group, label: str) -> Figure | None:
    """Summed over the seeds of one class order."""
    done = [row for row in group.rows if row.record and row.completed]
    order = [
        row for row in done if row.record and row.record.fingerprint == group.records[0].fingerprint
    ]
    files = [(row.location / CONFUSION).read_json(FORMAT) for row in order]
    cells = [cell for file in files if file for cell in file["cells"]]
    if not cells:
        return None
    true, predicted, counts = np.array(cells).T
    classes = len(group.records[0].class_correct[-1])
    edges = np.linspace(0, classes, min(classes, CONFUSION_BINS) + 1)
    matrix = np.histogram2d(true, predicted, (edges, edges), weights=counts)[0]
    figure, axes = _figure(width=4.8, height=4)
    shares = 100 * matrix / matrix.sum(1, keepdims=True).clip(min=1)
    image = axes.imshow(shares, cmap="Blues", extent=(0, classes, classes, 0), interpolation="none")
    axes.set(xlabel="Predicted class, in order of arrival", ylabel="True class")
    figure.colorbar(image, label=label.replace("accuracy", "images"))
    return figure


def _trials(results: Part, label: str) -> Figure:
    figure, axes = _figure(height=3.6)
    rows = [row for _, row in results.in_order() if row.record and row.record.accuracies]
    for place, row in enumerate(rows[:DRAWN_CURVES]):
        assert row.record is not None
        tasks = range(1, len(row.record.accuracies) + 1)
        curve = [row.record.score(results.summary.metric, task) for task in tasks]
        if place < NAMED_CURVES:
            axes.plot(tasks, curve, "o-", markersize=3, label=row.label, zorder=10 - place)
        else:
            axes.plot(tasks, curve, color="0.8", linewidth=1, zorder=1)
    _task_axes(axes, label)
    figure.legend(loc="outside right upper")
    return figure


def _scatter(points: Sequence[dict[str, Any]], scores: Sequence[float], label: str) -> Figure:
    names, columns = list(points[0]), min(4, len(points[0]))
    rows = -(-len(names) // columns)
    figure = Figure(figsize=(max(4, 2.2 * columns), 2.7 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False)
    for axes, name in zip(grid.flat, names, strict=False):
        values = [point[name] for point in points]
        if not all(map(is_number, values)):
            values = [value_text(value) for value in values]
        elif min(values) > 0 and max(values) / min(values) > 20:
            axes.set_xscale("log")
            axes.xaxis.set(
                major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter()
            )
        axes.plot(values, scores, "o", markersize=4)
        axes.set_xlabel(name)
        axes.margins(x=0.1)
    for axes in grid.flat[len(names) :]:
        axes.set_visible(False)
    figure.supylabel(label, fontsize=9)
    return figure


def _importance(shares: dict[str, float], quick: bool) -> Figure:
    figure, axes = _figure(height=1 + 0.3 * len(shares))
    names = sorted(shares, key=lambda name: shares[name])
    axes.barh(names, [shares[name] for name in names])
    axes.set_xlabel("Share of the explained variance" + ", QUICK run" * quick)
    return figure


def _figure(height: float, width: float = 8) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.add_subplot()


def _task_axes(axes: Axes, label: str) -> None:
    axes.set(xlabel="Tasks learnt", ylabel=label)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y", color="0.92")


def _legend(figure: Figure, handles: Sequence[Any], names: Sequence[str]) -> None:
    figure.legend(handles, [textwrap.fill(name, 105) for name in names], loc="outside lower left")


def _accuracy_label(split: str, quick: bool) -> str:
    return f"{split.capitalize()} accuracy (%)" + ", QUICK run" * quick


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield
