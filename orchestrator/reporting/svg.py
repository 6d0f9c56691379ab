"""Where a chart's parts go on the page. Matplotlib would add seconds to every launch."""

import base64
import io
import json
from collections.abc import Iterable

import numpy as np

from orchestrator.reporting.charts import BEHIND, MOST_SERIES, Chart, Series, Style

WIDTH, PLOT_HEIGHT, TOP, RIGHT, CHARACTER = 400, 220, 10, 14, 6.2
MOST_NAMES = 25
# Matplotlib's markers, so that the page and the PDF files agree.
MARKER_PATHS = {
    "o": "M-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0",
    "s": "M-3-3h6v6h-6z",
    "^": "M0-4L4 3H-4z",
    "D": "M0-4L4 0 0 4-4 0z",
    "v": "M0 4L4-3H-4z",
    "P": "M-1.3-4h2.6v2.7H4v2.6H1.3V4h-2.6V1.3H-4v-2.6h2.7z",
    "X": "M-2-4l2 2 2-2 2 2-2 2 2 2-2 2-2-2-2 2-2-2 2-2-2-2z",
    "<": "M-4 0L3-4V4z",
    ">": "M4 0L-3-4V4z",
    "*": "M0-5l1.3 3.4 3.5.1L2 .7l1 3.5-3-2-3 2L-2 .7l-2.8-2.2 3.5-.1z",
}
STYLES = [*map(Style.numbered, range(MOST_SERIES)), BEHIND]


def marker_id(style: Style) -> str:
    return f"marker-{STYLES.index(style)}"


class Frame:
    def __init__(self, chart: Chart) -> None:
        self.chart = chart
        self.x, self.y = chart.scales(MOST_NAMES)
        self.width, self.top, self.right = WIDTH, TOP, WIDTH - RIGHT
        self.left = round(30 + _longest(self.y.ticks.values()))
        self.bottom = TOP + (PLOT_HEIGHT if chart.cells is None else self.right - self.left)
        below = _longest(self.x.ticks.values()) if self.x.crowded else 10
        self.height = round(self.bottom + below + 32)

    def across(self, value: float) -> float:
        return round(self.left + self.x.share(value) * (self.right - self.left), 1)

    def down(self, value: float) -> float:
        return round(self.bottom - self.y.share(value) * (self.bottom - self.top), 1)

    def points(self, series: Series, step: int = 1) -> str:
        return self._joined(zip(series.x[::step], series.y[::step], strict=True))

    def errors(self, series: Series) -> str:
        """The path of a band or of bars."""
        spans = list(zip(series.x, series.y, series.errors, strict=True))
        lows, highs = ([(x, y + side * error) for x, y, error in spans] for side in (-1, 1))
        if series.banded:
            return f"M{self._joined([*lows, *reversed(highs)])}z"
        return "".join(f"M{self._joined(ends)}" for ends in zip(lows, highs, strict=True))

    def tips(self, series: Series) -> str:
        """What hovering over each point shows."""
        texts = []
        for at, point in enumerate(zip(series.x, series.y, strict=True)):
            x, y = (
                axis.names[round(value)]
                if axis.names
                else f"{value:.6g}"
                if axis.whole
                else f"{value:.4g}"
                for axis, value in zip((self.chart.x, self.chart.y), point, strict=True)
            )
            error = f" ± {series.errors[at]:.3g}" if series.errors else ""
            name = series.tips[at] if series.tips else series.name
            texts.append(f"{name}{': ' * bool(name)}{y}{error} at {x}")
        return json.dumps(texts, ensure_ascii=False, separators=(",", ":"))

    def image(self) -> str:
        from PIL import Image, ImageOps

        cells = self.chart.cells
        assert cells is not None
        shades = Image.fromarray((255 * cells / cells.max()).astype(np.uint8))
        ImageOps.colorize(shades, "#f7fbff", "#08306b").save(file := io.BytesIO(), "png")
        return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()

    def _joined(self, points: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self.across(x)},{self.down(y)}" for x, y in points)


def _longest(texts: Iterable[str]) -> float:
    return CHARACTER * max(map(len, texts), default=0)
