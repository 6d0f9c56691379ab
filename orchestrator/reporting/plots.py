"""The figures of final runs."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from orchestrator.errors import is_number
from orchestrator.reporting.charts import CHANCE, MOST_SERIES, Axis, Chart, Series, Style, Styles
from orchestrator.reporting.conditions import MEMORY_SETTINGS, classes_learnt
from orchestrator.reporting.groups import Comparison, Group, Spread
from orchestrator.reporting.layout import Column, Layout, Line, differing, split_by
from orchestrator.reporting.names import METRIC_NAMES, in_percent, slug
from orchestrator.reporting.training import training_charts
from orchestrator.store.metrics import THIRDS, by_task
from orchestrator.store.record import CONFUSION, FORMAT, Record

DRAWN_COLUMNS, DRAWN_CONFUSIONS, DRAWN_FOR_AN_AXIS = 12, 6, 6
# A larger confusion matrix is summed into this many bins a side.
CONFUSION_BINS = 200
TASKS = Axis("Tasks learnt", whole=True)
BY_TASK = {
    "final_accuracy": "accuracy",
    "tail_accuracy": "tail accuracy",
    "forgetting": "forgetting",
}
AXES = {"ratio": "Imbalance ratio ρ", "tasks": "Tasks", "memory": "Stored images"}


def score_axis(what: str, record: Record, percent: bool = True, from_zero: bool = True) -> Axis:
    label = f"{record.split.capitalize()} {what}{' (%)' * percent}{', QUICK run' * record.quick}"
    return Axis(label, from_zero=from_zero)


def chance_by_task(record: Record, tasks: int) -> Series:
    seen = itertools.accumulate(record.stream["task_sizes"][:tasks])
    return Series("Chance", range(1, tasks + 1), [100 / classes for classes in seen], CHANCE)


class Plots:
    def __init__(self, layout: Layout, styles: Styles, metric: str) -> None:
        self.layout, self.styles, self.metric = layout, styles, metric

    def across_conditions(self) -> list[Chart]:
        """The table's first metric against each number that varies."""
        layout = self.layout
        settings = [
            name
            for lines in split_by(layout.lines, lambda line: line.first.title)
            for name in differing(lines)
            if all(is_number(line.fixed.get(name)) for line in lines)
            and name not in MEMORY_SETTINGS
        ]
        charts: list[Chart] = []
        for name in dict.fromkeys([*layout.varying, *settings]):
            turned = (
                layout
                if name in layout.names
                else Layout(layout.comparisons, [*layout.names, name])
            )
            charts += itertools.islice(self._against(turned, name), DRAWN_FOR_AN_AXIS)
        return charts

    def of_columns(self) -> dict[Column, list[Chart]]:
        found, profiled = {}, set()
        for column in self.layout.columns[:DRAWN_COLUMNS]:
            lines = self.layout.lines_in(column)
            drawn = dict(itertools.islice(lines.items(), MOST_SERIES))
            charts = [self._by_task(drawn, metric) for metric in BY_TASK]
            charts += [self._thirds(drawn), self._time(drawn)]
            named = zip(drawn.items(), self._styles(drawn), strict=True)
            charts += training_charts(
                [(line.name, group.rows[0], style) for (line, group), style in named]
            )
            if len(lines) > MOST_SERIES:
                some = f" The first {MOST_SERIES} rows."
                charts = [replace(one, caption=one.caption + some) for one in charts]
            if column.comparison not in profiled:
                profiled.add(column.comparison)
                charts.append(_profile(column.comparison))
                shown = sorted(lines.items(), key=lambda one: -_final(one[1]))[:DRAWN_CONFUSIONS]
                charts += filter(None, (_confusion(line.name, group) for line, group in shown))
            found[column] = [
                self._placed(one, self.layout.headings(column))
                for one in charts
                if one.cells is not None or any(series.style != CHANCE for series in one.series)
            ]
        return found

    def _placed(self, chart: Chart, headings: Sequence[str]) -> Chart:
        where = ", ".join(filter(None, headings))
        name = slug(f"{'validation' * (self.layout.split == 'validation')} {chart.name} {where}")
        return replace(chart, name=name, caption=chart.caption + f" At {where}." * bool(where))

    def _styles(self, lines: Sequence[Line] | dict[Line, Group]) -> list[Style]:
        return self.styles.of([(line.name, line.first.first.method) for line in lines])

    def _series(
        self, lines: Sequence[Line] | dict[Line, Group], make: Callable[[Line, Style], Series]
    ) -> list[Series]:
        made = (make(*pair).known() for pair in zip(lines, self._styles(lines), strict=True))
        return [one for one in made if one.x]

    def _against(self, layout: Layout, name: str) -> Iterator[Chart]:
        numbers = {
            one: value.number
            for one in layout.columns
            if (value := one.values.get(name)) and value.number is not None
        }
        for columns in split_by(numbers, lambda one: tuple(layout.headings(one, but=name))):
            if series := self._along(layout, {one: numbers[one] for one in columns}):
                marks, first = (
                    sorted({numbers[one] for one in columns}),
                    columns[0].comparison.first,
                )
                log = marks[0] > 0 and marks[-1] > 20 * marks[0]
                classes = {classes_learnt(one.comparison.first) for one in columns}
                if self.metric.endswith("accuracy") and len(classes) == 1:
                    series.append(
                        Series("Chance", marks, [100 / min(classes)] * len(marks), CHANCE)
                    )
                what = METRIC_NAMES[self.metric]
                short = BY_TASK.get(self.metric, what)
                chart = Chart(
                    f"{short} against {name}",
                    f"{what.capitalize()} against {name}; the spread is ± one deviation.",
                    Axis(AXES.get(name, name), log=log, marks=marks if len(marks) < 6 else ()),
                    score_axis(short, first, in_percent(self.metric)),
                    series,
                )
                yield self._placed(chart, layout.headings(columns[0], but=name))

    def _along(self, layout: Layout, numbers: dict[Column, float]) -> list[Series]:
        def make(line: Line, style: Style) -> Series:
            own = sorted(numbers.keys() & line.groups.keys(), key=numbers.__getitem__)
            spreads = [line.groups[column].spread(self.metric) for column in own]
            return _of_spreads(line.name, [numbers[column] for column in own], spreads, style)

        lines = [line for line in layout.lines if numbers.keys() & line.groups.keys()]
        series = self._series(lines[:MOST_SERIES], make)
        return series if any(len(one.x) > 1 for one in series) else []

    def _by_task(self, lines: dict[Line, Group], metric: str) -> Chart:
        def make(line: Line, style: Style) -> Series:
            # A group with nothing completed shows how far its furthest run has come.
            group = lines[line]
            records = group.records or [max(group.started, key=lambda one: len(one.accuracies))]
            curves = [by_task(record, metric) for record in records]
            spreads = [Spread.of(scores) for scores in zip(*curves, strict=True)]
            name = line.name + " (unfinished)" * (not group.records)
            return _of_spreads(name, range(1, len(spreads) + 1), spreads, style)

        first, what = next(iter(lines.values())).first, BY_TASK[metric]
        return Chart(
            f"{what} by task",
            f"{what.capitalize()} after each task; the spread is ± one deviation.",
            TASKS,
            score_axis(what, first),
            self._series(lines, make)
            + [chance_by_task(first, first.tasks)] * (metric != "forgetting"),
        )

    def _thirds(self, lines: dict[Line, Group]) -> Chart:
        def make(line: Line, style: Style) -> Series:
            shift = 0.7 * ((list(lines).index(line) + 0.5) / len(lines) - 0.5)
            spreads = [lines[line].spread(third) for third in THIRDS]
            series = _of_spreads(line.name, [at + shift for at in range(3)], spreads, style)
            return replace(series, kind="points")

        first = next(iter(lines.values())).first
        return Chart(
            "accuracy by class size",
            "Final accuracy on thirds of the classes; the spread is ± one deviation.",
            Axis("Classes, by training images", names=("Head", "Middle", "Tail")),
            score_axis("accuracy", first),
            [*self._series(lines, make), _chance(first, [-0.45, 2.45])],
        )

    def _time(self, lines: dict[Line, Group]) -> Chart:
        def make(line: Line, style: Style) -> Series:
            seconds = lines[line].spread("train_seconds").mean or 0
            spreads = [lines[line].spread("final_accuracy")] * (seconds > 0)
            return replace(_of_spreads(line.name, [seconds], spreads, style), kind="points")

        first, series = next(iter(lines.values())).first, self._series(lines, make)
        seconds = sorted(one.x[0] for one in series)
        machines = {one.processor for group in lines.values() for one in group.records}
        return Chart(
            "accuracy against training time",
            "Final accuracy against training time."
            + " The hardware differs." * (len(machines) > 1),
            Axis("Training time (s)", log=bool(seconds) and seconds[-1] > 10 * seconds[0]),
            score_axis("accuracy", first),
            [*series, _chance(first, [seconds[0], seconds[-1]])] if len(series) > 1 else [],
        )


def _of_spreads(name: str, x: Sequence[float], spreads: Sequence[Spread], style: Style) -> Series:
    means = [math.nan if one.mean is None else one.mean for one in spreads]
    errors = [one.deviation or 0 for one in spreads]
    return Series(name, x, means, style, errors=errors if any(errors) else ())


def _final(group: Group) -> float:
    return group.spread("final_accuracy").mean or 0


def _chance(record: Record, ends: Sequence[float]) -> Series:
    return Series("Chance", ends, [100 / classes_learnt(record)] * 2, CHANCE)


def _profile(comparison: Comparison) -> Chart:
    stream = comparison.first.stream
    counts, sizes = stream["train_counts"], stream["task_sizes"]
    in_odd_task = np.repeat(np.arange(len(sizes)) % 2, sizes)
    x = np.repeat(np.arange(len(counts) + 1), 2).tolist()
    series = [
        Series(
            "",
            x,
            [0, *np.repeat(np.where(in_odd_task == odd, counts, 0), 2).tolist(), 0],
            Style(colour),
            "area",
        )
        for odd, colour in enumerate(("#333333", "#aaaaaa"))
    ]
    return Chart(
        "class sizes",
        "Training images per class; the shade changes with the task.",
        Axis("Classes, in order of arrival", whole=True),
        Axis("Training images" + ", QUICK run" * stream["quick"], whole=True, from_zero=True),
        series,
    )


def _confusion(name: str, group: Group) -> Chart | None:
    """Summed over the seeds of one class order."""
    order = [
        row
        for row in group.rows
        if row.record and row.completed and row.record.fingerprint == group.records[0].fingerprint
    ]
    files = [(row.location / CONFUSION).read_json(FORMAT) for row in order]
    cells = [cell for file in files if file for cell in file["cells"]]
    if not cells:
        return None
    true, predicted, counts = np.array(cells).T
    record = group.records[0]
    classes = len(record.class_correct[-1])
    edges = np.linspace(0, classes, min(classes, CONFUSION_BINS) + 1)
    matrix = np.histogram2d(true, predicted, (edges, edges), weights=counts)[0]
    names = record.stream["classes"][:classes]
    return Chart(
        f"confusion {name}",
        f"Confusion of {name} after the last task; darker is a larger share of the true class.",
        Axis("Predicted class" + ", QUICK run" * record.quick, names=names),
        Axis("True class, in order of arrival", names=names),
        cells=100 * matrix / matrix.sum(1, keepdims=True).clip(min=1),
    )
