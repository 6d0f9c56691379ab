"""Charts as PDF files, one column wide."""

import io
import textwrap
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from orchestrator.reporting.charts import Chart, Series

# In inches. A column of the article class is 3.18 wide, and those of most journals are wider.
WIDTH, HEIGHT, LEGEND_LINE = 3.15, 2.1, 0.16
MOST_NAMES, LEGEND_CHARACTERS = 20, 56
STYLE: Any = {
    "text.parse_math": False,  # A $ in a name is a dollar.
    "text.usetex": False,
    # Like Times, and much quicker to embed than DejaVu, which supplies the glyphs that it lacks.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.size": 9,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.5,
    "legend.handlelength": 2.4,
    "legend.labelspacing": 0.35,
    "savefig.bbox": "standard",
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}


def pdf(chart: Chart) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw(chart).savefig(buffer, format="pdf", dpi=300, metadata={"CreationDate": None})
    return buffer.getvalue()


def draw(chart: Chart) -> Figure:
    x, y = chart.scales(MOST_NAMES)
    longest = max(map(len, chart.legend), default=0)
    columns = min(4, max(1, LEGEND_CHARACTERS // (longest + 7)))
    height = HEIGHT + LEGEND_LINE * -(-len(chart.legend) // columns) + 0.6 * x.crowded
    height += 0.9 * (chart.cells is not None)
    figure = Figure(figsize=(WIDTH, height), layout=(engine := ConstrainedLayoutEngine()))
    axes = figure.add_subplot()
    handles = {series.name: _series(axes, series) for series in chart.series}
    if chart.cells is not None:
        extent = (x.low, x.high, y.low, y.high)
        image = axes.imshow(chart.cells, cmap="Blues", extent=extent, interpolation="none", vmin=0)
        figure.colorbar(image, label="Share of the true class (%)", location="top", fraction=0.04)
    else:
        axes.grid(axis="y", color="0.92", linewidth=0.5)
    axes.set(xscale="log" if x.log else "linear", xlabel=chart.x.label)
    axes.set_ylabel(textwrap.fill(chart.y.label, 34))
    axes.set_xticks(list(x.ticks), x.ticks.values(), rotation=90 * x.crowded)
    axes.set_yticks(list(y.ticks), y.ticks.values())
    axes.minorticks_off()
    axes.set(xlim=(x.low, x.high), ylim=(y.low, y.high))
    if names := list(chart.legend):
        entries = [handles[name] for name in names]
        figure.legend(entries, names, loc="outside lower center", ncols=columns)
    # Laid out here, or saving would make the file twice and embed its fonts twice.
    engine.execute(figure)
    figure.set_layout_engine(None)
    return figure


def _series(axes: Axes, series: Series) -> Any:
    style, x, y = series.style, np.array(series.x), np.array(series.y)
    if series.kind == "area":
        return axes.fill(x, y, color=style.colour, linewidth=0)[0]
    if series.errors:
        low, high = y - series.errors, y + series.errors
        if series.banded:
            axes.fill_between(x, low, high, color=style.colour, alpha=0.15, linewidth=0)
        else:
            axes.vlines(x, low, high, color=style.colour, linewidth=0.7)
    return axes.plot(
        x,
        y,
        color=style.colour,
        linestyle=(0, style.dashes) if series.kind == "line" else "none",
        linewidth=1,
        marker=style.marker,
        markersize=4,
        markeredgewidth=0,
        markevery=series.marker_step,
    )[0]
