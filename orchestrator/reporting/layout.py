"""Final runs laid out as a paper does: a line for each method, a column for each condition."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from orchestrator.errors import is_number
from orchestrator.reporting.conditions import MEMORY_SETTINGS, conditions, memory_images
from orchestrator.reporting.groups import Comparison, Group
from orchestrator.reporting.names import DATA_NAMES, counted
from orchestrator.reporting.standing import Standing
from orchestrator.store.parts import value_text
from orchestrator.store.record import short_hash

T = TypeVar("T")
OF_STREAM = ("data", "ratio", "tasks", "tasks_trained", "order", "stream")
CONDITIONS = (*OF_STREAM, "memory")
HELD, PRETRAINED = "†", "‡"
LONGEST_SETTINGS = 32


class Value(NamedTuple):
    """Of a condition or a setting."""

    text: str
    heading: str
    number: float | None = None

    @property
    def order(self) -> tuple[bool, float, str]:
        return self.number is None, self.number or 0, self.heading


@dataclass(frozen=True, eq=False)
class Column:
    comparison: Comparison
    values: dict[str, Value]


@dataclass(eq=False)
class Line:
    groups: dict[Column, Group]
    fixed: dict[str, Any]
    """The settings that are neither columns nor chosen by a search."""
    name: str = ""
    """Short, and unique in its table."""
    numbered: bool = False
    """Whether the name has a number in place of settings, which a note must then give."""

    @property
    def first(self) -> Group:
        return next(iter(self.groups.values()))

    @property
    def marks(self) -> str:
        return HELD * self.first.held + PRETRAINED * self.first.first.pretrained


class Layout:
    """Of one split. Whatever `columns` names, different streams never share a column."""

    def __init__(self, comparisons: Sequence[Comparison], columns: Sequence[str] = ()) -> None:
        self.comparisons, self.split = comparisons, comparisons[0].first.split
        self.groups = [group for comparison in comparisons for group in comparison.groups]
        usual = CONDITIONS if _memory_varies(self.groups) else OF_STREAM
        self.names = list(dict.fromkeys([*columns, *(OF_STREAM if columns else usual)]))
        self.columns: list[Column] = []
        self._places: dict[Group, list[Column]] = {}
        self._standings: dict[tuple[Column, str], Standing] = {}
        for comparison, stream in zip(comparisons, _stream_values(comparisons), strict=True):
            self._add_columns(comparison, stream)
        self.columns.sort(key=lambda one: [one.values.get(name, NONE).order for name in self.names])
        self.varying = [
            name for name in self.names if len({one.values.get(name) for one in self.columns}) > 1
        ]
        self.lines = self._lines()

    def headings(self, column: Column, but: str = "") -> list[str]:
        return [column.values.get(name, NONE).heading for name in self.varying if name != but]

    def lines_in(self, column: Column) -> dict[Line, Group]:
        return {line: line.groups[column] for line in self.lines if column in line.groups}

    def standing(self, column: Column, metric: str) -> Standing:
        if (column, metric) not in self._standings:
            self._standings[column, metric] = Standing.of(self.lines_in(column).values(), metric)
        return self._standings[column, metric]

    def _add_columns(self, comparison: Comparison, stream: dict[str, Value]) -> None:
        """A method without a column's setting, or without a memory, stands in every such column."""
        known = {
            group: {
                name: value
                for name in self.names
                if (value := stream.get(name) or value_of(group, name))
            }
            for group in comparison.groups
        }
        own: list[Column] = []
        for group in sorted(known, key=lambda group: -len(known[group])):
            self._places[group] = [one for one in own if known[group].items() <= one.values.items()]
            if not self._places[group]:
                own.append(Column(comparison, known[group]))
                self._places[group] = own[-1:]
        self.columns += own

    def _lines(self) -> list[Line]:
        """Settings that were tuned for each column may differ along a line. No others may."""
        lines = []
        for alike in split_by(self.groups, lambda group: self._identity(group, group.tuned)):
            if self._fit(alike):
                lines.append(self._line(alike, alike[0].tuned))
                continue
            for same in split_by(alike, lambda group: self._identity(group, ())):
                parts = [same] if self._fit(same) else [[group] for group in same]
                lines += [self._line(groups, ()) for groups in parts]
        namesakes = split_by(lines, lambda line: line.first.title)
        for same_title in namesakes:
            _name(same_title)
        return [line for same_title in namesakes for line in same_title]

    def _fixed(self, group: Group, tuned: Iterable[str]) -> dict[str, Any]:
        free = {*tuned, *(name for name in self.names if name not in CONDITIONS)}
        free.update(MEMORY_SETTINGS if "memory" in self.names else ())
        return {name: value for name, value in group.first.config.items() if name not in free}

    def _identity(self, group: Group, tuned: Iterable[str]) -> str:
        record = group.first
        what = [group.title, group.held, record.pretrained, record.method, record.code]
        return short_hash([*what, self._fixed(group, tuned)])

    def _fit(self, groups: Sequence[Group]) -> bool:
        places = [column for group in groups for column in self._places[group]]
        return len(set(places)) == len(places)

    def _line(self, groups: Sequence[Group], tuned: Iterable[str]) -> Line:
        cells = {column: group for group in groups for column in self._places[group]}
        return Line(cells, self._fixed(groups[0], tuned))


NONE = Value("", "")


def value_of(group: Group, name: str) -> Value | None:
    """None if the method has no such setting, or no memory to budget."""
    record = group.first
    if name == "memory":
        if group.memory in ("none", "every image"):
            return None
        images = memory_images(record)
        heading = f"M = {images:,}" if group.memory == f"{images:,} in all" else group.memory
        return Value(str(images), heading, images)
    known = record.config | conditions(record)
    if name not in known:
        return None
    value, text = known[name], value_text(known[name])
    if isinstance(value, float) and float(text) != value:
        text = repr(value)  # Rounding could give two columns one heading.
    if name == "data":
        return Value(text, DATA_NAMES.get(text, text) + " (QUICK)" * record.quick)
    if name == "tasks_trained":
        whole = value == known["tasks"]
        return (
            Value("all", "after the last task")
            if whole
            else Value(text, f"after task {value}", value)
        )
    if name == "ratio":
        return Value(text, "own class counts" if value is None else f"ρ = {text}", value)
    if name == "tasks":
        return Value(text, counted(value, "task"), value)
    heading = text if name == "order" else f"{name} = {text}"
    return Value(text, heading, value if is_number(value) else None)


def differing(lines: Sequence[Line]) -> list[str]:
    """The settings that some of these lines fix at different values."""
    values = defaultdict(set)
    for line in lines:
        for name, value in line.fixed.items():
            values[name].add(value if isinstance(value, Hashable) else repr(value))
    return [name for name in values if len(values[name]) > 1]


def split_by(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return list(found.values())


def _memory_varies(groups: Sequence[Group]) -> bool:
    """For some method. Methods that each have a budget of their own stay in one column."""
    methods = split_by(groups, lambda group: group.first.method)
    return any(len({value_of(one, "memory") for one in same} - {None}) > 1 for same in methods)


def _stream_values(comparisons: Sequence[Comparison]) -> list[dict[str, Value]]:
    """With a `stream` for those that nothing else tells apart."""
    values = {
        one: {name: value for name in OF_STREAM if (value := value_of(one.groups[0], name))}
        for one in comparisons
    }
    for alike in split_by(comparisons, lambda one: tuple(values[one].values())):
        if len(alike) > 1:
            texts = [", ".join(map(str, order_seeds(one.groups))) for one in alike]
            kind = "class order" if len(set(texts)) == len(texts) else "stream"
            for one, text in zip(alike, texts, strict=True):
                text = one.key.split("-")[1][:8] if kind == "stream" else text
                values[one]["stream"] = Value(text, f"{kind} {text}")
    return list(values.values())


def order_seeds(groups: Iterable[Group]) -> list[int]:
    return sorted({record.stream["order_seed"] for group in groups for record in group.started})


def _name(lines: Sequence[Line]) -> None:
    """Lines with one title get the settings that tell them apart, or else a number."""
    apart = differing(lines)
    endings = []
    for line in lines:
        chosen = line.fixed.keys() & line.first.first.chosen.keys()
        endings.append(
            _settings_words({name: line.fixed[name] for name in apart if name in chosen})
        )
    taken = Counter(ending + line.marks for ending, line in zip(endings, lines, strict=True))
    for number, (line, ending) in enumerate(zip(lines, endings, strict=True), 1):
        line.numbered = taken[ending + line.marks] > 1 or len(ending) > LONGEST_SETTINGS
        line.name = line.first.title + (f" ({number})" if line.numbered else ending) + line.marks


def _settings_words(settings: Mapping[str, Any]) -> str:
    return "".join(
        f", {'with' if value else 'no'} {name}"
        if isinstance(value, bool)
        else f", {name}={value_text(value)}"
        for name, value in settings.items()
    )
