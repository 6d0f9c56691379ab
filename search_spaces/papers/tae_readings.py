"""TaE at ratio 0.01: its open points and its first author's earlier code, on three tasks."""

from typing import Any

from orchestrator import LongTail, Space

values = {"beta": 0.95, "gamma2": 1.0, "gamma3": 1.0}
readings: list[dict[str, Any]] = [
    {"weighting": "logits"},
    {"first_loss": "full"},
    {"centroid_features": "newest"},
    {"new_class_factor": "off"},
    {"auxiliary": 1.0, "align": True},
]
everything = {name: value for reading in (values, *readings) for name, value in reading.items()}

space = Space(
    method="tae",
    stream=LongTail("cifar100", ratio=0.01, tasks=10),
    params={"beta": 0.97, "gamma2": 0.5, "gamma3": 0.5},
    variants=[{}, {"readout": "class_mean"}, values, *readings, everything],
    tune_tasks=3,
)
