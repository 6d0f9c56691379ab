"""A figure apart from how it is drawn: as SVG on the page, or as a PDF for print."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from orchestrator.reporting.names import METHOD_NAMES

# Okabe and Ito's colours, without their yellow, and three of Tol's.
COLOURS = "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #000000 #56b4e9 #882255 #999933 #332288".split()  # noqa: SIM905
MARKERS = "os^DvPX<>*"
DASHES: tuple[tuple[float, ...], ...] = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2))
MOST_SERIES = len(COLOURS)
LONGEST_TICK = 16


@dataclass(frozen=True)
class Style:
    colour: str
    marker: str = ""
    dashes: tuple[float, ...] = ()

    @classmethod
    def numbered(cls, number: int) -> "Style":
        """Markers and dashes differ too, for print in grey."""
        place = number % MOST_SERIES
        return cls(COLOURS[place], MARKERS[place], DASHES[place % len(DASHES)])


CHANCE, FAINT = Style("#777777", dashes=(2, 2)), Style("#bbbbbb")
BEHIND = replace(FAINT, marker="X")


class Styles:
    """One for each name. A built-in method has the same in every report in which it is free."""

    def __init__(self, named_methods: Iterable[tuple[str, str]]) -> None:
        self._numbers: dict[str, int] = {}
        self._firsts: dict[str, int] = {}
        for name, method in sorted(named_methods, key=lambda pair: pair[1] not in METHOD_NAMES):
            usual = list(METHOD_NAMES).index(method) % MOST_SERIES if method in METHOD_NAMES else 0
            self._numbers[name] = self._free(usual, self._numbers.values())
            self._firsts.setdefault(method, self._numbers[name])

    def of(self, named_methods: Sequence[tuple[str, str]]) -> list[Style]:
        """For the series of one figure, no two of which may look alike."""
        numbers: list[int] = []
        for name, method in named_methods:
            numbers.append(
                self._free(self._numbers.get(name, self._firsts.get(method, 0)), numbers)
            )
        return [Style.numbered(number) for number in numbers]

    @staticmethod
    def _free(wanted: int, taken: Iterable[int]) -> int:
        free = set(range(MOST_SERIES)).difference(taken)
        return wanted if wanted in free or not free else min(free)


@dataclass(frozen=True)
class Axis:
    label: str
    log: bool = False
    whole: bool = False
    from_zero: bool = False
    names: Sequence[str] = ()
    """Of the categories at 0, 1, 2 and so on."""
    marks: Sequence[float] = ()
    """Where the ticks go, if not at round numbers."""


@dataclass(frozen=True)
class Series:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    style: Style
    kind: Literal["line", "points", "area"] = "line"
    errors: Sequence[float] = ()
    tips: Sequence[str] = ()
    """What each point is, if the name does not say."""

    def known(self) -> "Series":
        """Without the points that have no finite value."""
        kept = [at for at, y in enumerate(self.y) if math.isfinite(y)]
        x, y, errors = ([one[at] for at in kept if one] for one in (self.x, self.y, self.errors))
        return replace(
            self, x=x, y=y, errors=errors, tips=[self.tips[at] for at in kept if self.tips]
        )

    @property
    def banded(self) -> bool:
        """Whether its errors are drawn as a band, and not as bars."""
        return self.kind == "line" and len(self.x) > 6

    @property
    def marker_step(self) -> int:
        return max(1, len(self.x) // 10) if self.kind == "line" else 1


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    log: bool
    ticks: dict[float, str]

    @classmethod
    def of(cls, axis: Axis, values: Sequence[float], most_names: int) -> "Scale":
        if axis.names:
            step = math.ceil(len(axis.names) / most_names)
            named = {float(at): _cut(axis.names[at]) for at in range(0, len(axis.names), step)}
            return cls(-0.5, len(axis.names) - 0.5, False, named)
        log = axis.log and min(values) > 0
        low, high = (math.log10(end) if log else end for end in (min(values), max(values)))
        low = min(low, 0) if axis.from_zero and not log else low
        margin = 0.05 * (high - low) if high - low > 1e-9 * abs(high) else 0.1 * abs(high) or 0.5
        low, high = low - margin * (low != 0 or not axis.from_zero), high + margin
        low, high = (10**low, 10**high) if log else (low, high)
        ticks = axis.marks or (log and _log_ticks(low, high)) or _round_ticks(low, high, axis.whole)
        return cls(low, high, log, {tick: _tick_text(tick) for tick in ticks})

    def share(self, value: float) -> float:
        """How far along the axis."""
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    @property
    def crowded(self) -> bool:
        return len(self.ticks) * max(map(len, self.ticks.values()), default=0) > 44


@dataclass(frozen=True, eq=False)
class Chart:
    name: str
    """Of its file."""
    caption: str
    x: Axis
    y: Axis
    series: Sequence[Series] = ()
    cells: np.ndarray | None = field(default=None, repr=False)
    """In place of series: shares from 0 to 100, by y from the top and x."""

    def scales(self, most_names: int) -> tuple[Scale, Scale]:
        ys = [y for one in self.series for y in one.y] + [
            y + side * error
            for one in self.series
            for y, error in zip(one.y, one.errors, strict=False)
            for side in (-1, 1)
        ]
        x = Scale.of(self.x, [x for one in self.series for x in one.x], most_names)
        y = Scale.of(self.y, ys, most_names)
        return x, replace(y, low=y.high, high=y.low) if self.y.names else y

    @property
    def legend(self) -> dict[str, Series]:
        return {one.name: one for one in self.series if one.name}


def _round_ticks(low: float, high: float, whole: bool) -> list[float]:
    power = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(power * one for one in (1, 2, 5, 10) if (high - low) / (power * one) <= 6.5)
    step = max(step, 1) if whole else step
    return [step * one for one in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    """None if the range is too narrow for two."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits in ((1,), (1, 3), (1, 2, 5)):
        ticks = [
            tick for power in powers for one in digits if low <= (tick := one * 10.0**power) <= high
        ]
        if len(ticks) > 2:
            return ticks[:: math.ceil(len(ticks) / 6)]
    return ticks if len(ticks) > 1 else []


def _tick_text(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 and value == int(value) else f"{value:g}"


def _cut(name: str) -> str:
    return name if len(name) <= LONGEST_TICK else name[: LONGEST_TICK - 1] + "…"
