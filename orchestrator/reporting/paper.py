"""The table that goes into a paper: methods down, conditions across."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator.errors import BadInput, unknown
from orchestrator.reporting.grid import Cell, Grid
from orchestrator.reporting.groups import UNEQUAL_MEMORY, Comparison, Group
from orchestrator.reporting.layout import (
    CONDITIONS,
    HELD,
    PRETRAINED,
    Column,
    Layout,
    Line,
    differing,
    order_seeds,
    split_by,
    value_of,
)
from orchestrator.reporting.names import (
    METHOD_NAMES,
    METRIC_NAMES,
    UPPER_BOUND,
    counted,
    find_metric,
    in_percent,
    metric_heading,
    number_text,
)
from orchestrator.reporting.published import quote
from orchestrator.reporting.significance import FEWEST_PAIRS, LEVEL
from orchestrator.store.parts import QUICK_WARNING, value_text

SPREADS = {"interval": "its 95% confidence interval", "deviation": "the standard deviation"}
DIFFERS = "*"
ABLATED_SETTINGS, LISTED_NOTES = 5, 8


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    metrics: Sequence[str] = ()
    columns: Sequence[str] = ()
    """Conditions or settings, from the outermost heading in."""
    where: Mapping[str, Any] = field(default_factory=dict)
    """Keeps the runs with these values of conditions or settings."""
    published: bool = False
    spread: str = "interval"
    label: str = "tab:results"

    def __post_init__(self) -> None:
        for name in ("metrics", "columns"):
            given = getattr(self, name)
            words = given.replace(",", " ").split() if isinstance(given, str) else given
            found = map(find_metric, words) if name == "metrics" else words
            object.__setattr__(self, name, list(dict.fromkeys(found)))
        if self.spread not in SPREADS:
            raise unknown("spread", self.spread, SPREADS)
        if not re.fullmatch(r"[A-Za-z0-9:._-]+", self.label):
            raise BadInput(f"A label has only letters, digits and : . _ -, unlike {self.label!r}.")


def lay_out(comparisons: Sequence[Comparison], options: TableOptions) -> list[Layout]:
    """One for each split, test first."""
    groups = [group for comparison in comparisons for group in comparison.groups]
    known = {*CONDITIONS, *(name for group in groups for name in group.first.config)} - {"stream"}
    for name in (*options.columns, *options.where):
        if groups and name not in known:
            raise unknown("condition or setting", name, known)
    for name, wanted in options.where.items():
        found = {group: value for group in groups if (value := value_of(group, name))}
        matching = {one for one in found.values() if _same(one.text, one.number, str(wanted))}
        if not matching:
            texts = ", ".join(sorted({one.text for one in found.values()})) or "none"
            raise BadInput(f"No final run has {name}={wanted}. The values are: {texts}.")
        groups = [group for group in groups if group not in found or found[group] in matching]
    if options.published and not any(map(quote, groups)):
        raise BadInput(
            "Nothing published matches these runs. The figures are of the methods in DELTA's "
            "Tables 1 and 2 and TaE's Table 2, on all of CIFAR-100 under their conditions."
        )
    kept = set(groups)
    left = [replace(one, groups=[*filter(kept.__contains__, one.groups)]) for one in comparisons]
    splits = split_by((one for one in left if one.groups), lambda one: one.first.split)
    return [Layout(same_split, options.columns) for same_split in splits]


def _same(text: str, number: float | None, wanted: str) -> bool:
    try:
        return text == wanted or float(wanted) == number
    except ValueError:
        return text.lower() == wanted.lower()


class PaperTable:
    def __init__(self, layout: Layout, options: TableOptions) -> None:
        self.layout, self.options = layout, options
        self.metrics = options.metrics or _usual_metrics(layout)
        self._places = [(column, metric) for column in layout.columns for metric in self.metrics]
        counts = Counter(len(group.records) for group in layout.groups if group.records)
        self._usual_count = max(counts, key=counts.__getitem__, default=0)
        self._uneven_counts = len(counts) > 1
        self._quotes = {
            group: found for group in layout.groups if options.published and (found := quote(group))
        }

    def grid(self) -> Grid:
        layout, stubs = self.layout, self._stubs()
        named = len(self.metrics) > 1 or not layout.varying
        headings = [
            [*layout.headings(column), *[metric_heading(metric)] * named]
            for column, metric in self._places
        ]
        rows = [
            [*map(Cell, names), *(self._cell(line, *place) for place in self._places)]
            for line, *names in zip(layout.lines, *stubs.values(), strict=True)
        ]
        quoted = []
        if layout.varying:
            quoted = self._quoted_rows(len(stubs))
        else:  # With one condition there is room to set each beside ours.
            for place in self._places:
                cells = [self._quoted([line], *place) for line in layout.lines]
                if any(cell.number for cell in cells):
                    headings.append(["Published", metric_heading(place[1])])
                    rows = [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
        return Grid(
            headings=[*([name] for name in stubs), *headings],
            rows=rows,
            stubs=len(stubs),
            quoted=quoted,
            caption=self.caption(),
            notes=self.notes(),
            comments=[f"{line.name}: {_labels(line)}" for line in layout.lines],
            label=self.options.label + "-validation" * (layout.split == "validation"),
        )

    def _stubs(self) -> dict[str, list[str]]:
        """An ablation has a column for each setting that it varies, in place of the method's."""
        lines, stubs = self.layout.lines, {"Method": [line.name for line in self.layout.lines]}
        if self._ablated():
            stubs = {name: [_setting(one.fixed[name]) for one in lines] for name in self._ablated()}
        budgets = [dict.fromkeys(group.memory for group in line.groups.values()) for line in lines]
        if "memory" not in self.layout.names and len({*map(tuple, budgets)}) > 1:
            stubs["Memory"] = ["; ".join(budget) for budget in budgets]
        return stubs

    def _ablated(self) -> list[str]:
        lines = self.layout.lines
        names = differing(lines)
        if len({(line.first.title, line.marks) for line in lines}) > 1 or lines[0].marks:
            return []
        if len(names) > ABLATED_SETTINGS or any({*names} - line.fixed.keys() for line in lines):
            return []
        variants = {tuple(_setting(line.fixed[name]) for name in names) for line in lines}
        return names if len(variants) == len(lines) else []

    def _cell(self, line: Line, column: Column, metric: str) -> Cell:
        group = line.groups.get(column)
        if not group or (spread := group.spread(metric)).mean is None:
            return Cell("–")
        margin, standing = (
            getattr(spread, self.options.spread),
            self.layout.standing(column, metric),
        )
        after = [] if margin is None else [f"± {number_text(metric, margin)}"]
        after += [f"({spread.count})"] * (spread.count != self._usual_count)
        return Cell(
            number_text(metric, spread.mean),
            " ".join(after),
            mark=DIFFERS * standing.differs(group),
            bold=group in standing.best,
            number=spread.mean,
        )

    def _quoted(self, lines: Sequence[Line], column: Column, metric: str) -> Cell:
        for line in lines:
            found = self._quotes.get(line.groups[column]) if column in line.groups else None
            if found and metric in found.scores:
                return Cell(f"{found.scores[metric]:.2f}", number=found.scores[metric])
        return Cell("–")

    def _quoted_rows(self, stubs: int) -> list[list[Cell]]:
        rows = []
        for lines in split_by(self.layout.lines, lambda line: line.first.first.method):
            cells = [self._quoted(lines, *place) for place in self._places]
            if any(cell.number for cell in cells):
                name = f"{METHOD_NAMES[lines[0].first.first.method]} (published)"
                rows.append([Cell(name), *[Cell("")] * (stubs - 1), *cells])
        return rows

    def caption(self) -> str:
        layout = self.layout
        what = _listed([METRIC_NAMES[metric] for metric in self.metrics])
        what += " (%)" * all(map(in_percent, self.metrics))
        whose = f" of variants of {layout.lines[0].first.title}" * bool(self._ablated())
        shared = {
            name: value.heading
            for name, value in layout.columns[0].values.items()
            if name not in layout.varying and (name, value.text) != ("tasks_trained", "all")
        }
        data = f" of {shared.pop('data')}" if "data" in shared else ""
        if "order" in shared:
            shared["order"] += " classes"
        if len(budgets := {group.memory for group in layout.groups}) == 1:
            shared["memory"] = f"memory: {budgets.pop()}"
        protocol = f" ({', '.join(shared.values())})" if shared else ""
        first = f"{what[0].upper()}{what[1:]}{whose} on the {layout.split} split{data}{protocol}."
        quick = [QUICK_WARNING] * any(group.first.quick for group in layout.groups)
        return " ".join(filter(None, [*quick, first, self._runs(), self._tuning(), *self._tests()]))

    def _runs(self) -> str:
        usual = [group for group in self.layout.groups if len(group.records) == self._usual_count]
        if not self._usual_count:
            return "No run has completed."
        kinds = {(len({one.seed for one in g.records}), len(order_seeds([g]))) for g in usual}
        runs = counted(self._usual_count, "run")
        if len(kinds) == 1:
            ((seeds, orders),) = kinds
            runs += f" ({counted(seeds, 'seed')}, {counted(orders, 'class order')})"
        mean = f"the mean ± {SPREADS[self.options.spread]}"
        others = "as many runs as a bracket says"
        if self._usual_count > 1:
            return f"Each figure is {mean} of {runs}{f', or of {others}' * self._uneven_counts}."
        ending = f"or {mean} of {others}" if self._uneven_counts else "so there is no interval"
        return f"Each figure is of {runs}, {ending}."

    def _tuning(self) -> str:
        lines = self.layout.lines
        tuned = [line for line in lines if line.first.tuned]
        if not tuned:
            return ""
        trials = sorted({line.first.sweep.planned for line in tuned if line.first.sweep})
        count = f"{trials[0]:,} to " * (len(trials) > 1) + counted(trials[-1], "trial")
        everyone = len(tuned) == sum(not line.first.held for line in lines)
        whose = "" if everyone else f" of {_listed([*dict.fromkeys(x.first.title for x in tuned)])}"
        apart = any(
            len({repr([one.first.config[name] for name in one.tuned]) for one in x.groups.values()})
            > 1
            for x in tuned
        )
        return (
            f"The settings{whose} were chosen on validation data from {count}"
            f"{', and differ between columns' * apart}."
        )

    def _tests(self) -> list[str]:
        standings = [self.layout.standing(*place) for place in self._places]
        untested = sum(len(one.untested) for one in standings)
        tested = sum(len(one.p_values) for one in standings) - untested
        sentences = ["The best of each column is bold."] * any(one.best for one in standings)
        if tested:
            sentences.append(
                f"{DIFFERS} marks a difference from the best, by a paired t-test over seeds and "
                f"class orders with Holm's correction for the rows (p < {LEVEL})."
            )
        if untested:
            sentences.append(
                f"{'Some rows have' if tested else 'There are'} too few seeds to test a "
                f"difference: it takes {FEWEST_PAIRS} paired runs."
            )
        return sentences

    def notes(self) -> list[str]:
        layout, lines = self.layout, self.layout.lines
        marks = "".join(line.marks for line in lines)
        notes = [f"{HELD} Not tuned: held at its published settings."] * (HELD in marks)
        notes += [f"{PRETRAINED} Pretrained, not trained from scratch."] * (PRETRAINED in marks)
        if sources := sorted({found.source for found in self._quotes.values()}):
            notes.append(f"Published figures are quoted, not measured: {'; '.join(sources)}.")
        if any(
            len({x.memory for x in layout.lines_in(one).values()}) > 1 for one in layout.columns
        ):
            notes.append(UNEQUAL_MEMORY)
        if len(lines) > 1 and any(line.first.first.method == UPPER_BOUND for line in lines):
            notes.append("The upper bound keeps every image, and is not ranked.")
        if repeated := [one.name for one in lines if len({*one.groups.values()}) < len(one.groups)]:
            notes.append(f"The same runs stand in several columns for {_listed(repeated)}.")
        details = [
            f"{line.name}: {_labels(line)}."
            for line in lines
            if line.numbered and not self._ablated()
        ]
        details += [
            f"Left out of {', '.join([line.name, *layout.headings(column)])}: {states}."
            for line in lines
            for column, group in line.groups.items()
            if (states := group.left_out())
        ]
        more = [f"{len(details) - LISTED_NOTES} more such notes are left out; see results.md."]
        return notes + details[:LISTED_NOTES] + more * (len(details) > LISTED_NOTES)


def _usual_metrics(layout: Layout) -> list[str]:
    """As many as fit, and whatever a space asked to be ranked by."""
    uneven = any(one.first.scored_unevenly for one in layout.comparisons)
    asked = [group.sweep.metric for group in layout.groups if group.sweep]
    asked = [one for one in asked if one != "mean_class_accuracy"]
    usual = ["final_accuracy", *["mean_class_accuracy"] * uneven, "incremental_accuracy"]
    room = {1: 4, 2: 2, 3: 2}.get(len(layout.columns), 1)
    return list(dict.fromkeys([*[*usual, "tail_accuracy"][:room], *asked]))


def _labels(line: Line) -> str:
    groups: list[Group] = list(line.groups.values())
    return "; ".join(dict.fromkeys(group.label for group in groups))


def _setting(value: object) -> str:
    return ("✓" if value else "–") if isinstance(value, bool) else value_text(value)


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
