"""The figures of what runs recorded while they trained."""

import math
from collections import defaultdict
from collections.abc import Sequence

from orchestrator.reporting.charts import Axis, Chart, Series, Style
from orchestrator.store.curves import CURVES, SCORES, read_curves
from orchestrator.store.manifest import SPLITS
from orchestrator.store.parts import Row

DRAWN_NAMES, DRAWN_POINTS = 12, 200
# These have figures of their own, over all seeds.
BY_TASK = {f"{split}_{name}" for split in SPLITS for name in SCORES}


def training_charts(runs: Sequence[tuple[str, Row, Style]]) -> list[Chart]:
    """One for each loss term, the learning rate, and whatever else was logged."""
    found = defaultdict(list)
    for label, row, style in runs:
        for name, points in _curves(row).items():
            steps, values = zip(*_thinned(points), strict=True)
            found[name].append(Series(label, steps, values, style))
    quick = ", QUICK run" * any(row.record and row.record.quick for _, row, _ in runs)
    return [
        Chart(
            f"training {name}",
            f"{name} during training, with one seed.",
            Axis("Steps", whole=True),
            Axis(name + quick),
            series,
        )
        for name, series in list(found.items())[:DRAWN_NAMES]
    ]


def _curves(row: Row) -> dict[str, list[tuple[float, float]]]:
    curves: dict[str, list[tuple[float, float]]] = defaultdict(list)
    if (row.location / CURVES).is_file():
        table = read_curves(row.location).to_pydict()
        for step, name, value in zip(table["step"], table["name"], table["value"], strict=True):
            if name not in BY_TASK and math.isfinite(value):
                curves[name].append((step, value))
    return curves


def _thinned(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Means of neighbours, each at its last step."""
    size = math.ceil(len(points) / DRAWN_POINTS)
    parts = [points[start : start + size] for start in range(0, len(points), size)]
    return [(part[-1][0], sum(value for _, value in part) / len(part)) for part in parts]
