"""`curves.parquet`: what a run measured as it went. Tasks count from 1, and steps over the run.

A method's points are named `loss/TERM`, `lr` or whatever it logs. Scores are named after the
split: `SPLIT_accuracy` and the others of `task_scores`, and `SPLIT_anytime_accuracy`.
"""

import io
import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.store.location import Location
from orchestrator.store.metrics import measure
from orchestrator.store.record import Record

CURVES = "curves.parquet"
SCHEMA = pa.schema(
    {"task": pa.int64(), "step": pa.int64(), "name": pa.string(), "value": pa.float64()}
)
ANYTIME = "anytime_accuracy"
TRAINING = "train/"
"""How the names of a method's curves start in callbacks and TensorBoard."""
SCORES = {
    "accuracy": "final_accuracy",
    "incremental_accuracy": "incremental_accuracy",
    "mean_class_accuracy": "mean_class_accuracy",
    "tail_accuracy": "tail_accuracy",
    "forgetting": "forgetting",
}
"""What is measured after each task, and the metric that it is."""
LONGEST_NAME = 80

Point = tuple[int, str, float]
"""A step, a name and a value."""


def read_curves(run: Location) -> pa.Table:
    """Columns task, step, name and value. Empty if the run has no curves, or they are damaged."""
    try:
        content = pa.BufferReader((run / CURVES).read() or b"")
        return pq.ParquetFile(content, page_checksum_verification=True).read(use_threads=False)
    except (pa.ArrowException, OSError):
        return SCHEMA.empty_table()


def with_task(curves: pa.Table, task: int, points: Iterable[Point]) -> pa.Table:
    """These points in place of all from `task` on, so that repeated work doubles none."""
    rows = [dict(zip(SCHEMA.names, (task, *point), strict=True)) for point in points]
    earlier = curves[: curves["task"].to_numpy().searchsorted(task)]
    return pa.concat_tables([earlier, pa.Table.from_pylist(rows, SCHEMA)]).combine_chunks()


def points_of(curves: pa.Table, task: int) -> list[Point]:
    start, end = curves["task"].to_numpy().searchsorted([task, task + 1])
    return [(one["step"], one["name"], one["value"]) for one in curves[start:end].to_pylist()]


def encode_curves(curves: pa.Table) -> bytes:
    pq.write_table(curves, buffer := io.BytesIO(), write_page_checksum=True)
    return buffer.getvalue()


def task_scores(record: Record) -> dict[str, float]:
    """After the latest task. One that has no value yet, such as forgetting, is left out."""
    scores = {f"{record.split}_{name}": measure(record, metric) for name, metric in SCORES.items()}
    return {name: value for name, value in scores.items() if value is not None}


def is_score(name: str, record: Record) -> bool:
    """Whether a curve has one point a task, from `task_scores`."""
    return name in (f"{record.split}_{score}" for score in SCORES)


def latest_values(curves: pa.Table, record: Record) -> dict[str, float]:
    """The latest task's scores, and the last point of each of its other curves."""
    anytime, values = f"{record.split}_{ANYTIME}", task_scores(record)
    for _, name, value in points_of(curves, len(record.accuracies)):
        if not is_score(name, record):
            # MLflow refuses other characters, and Tune has keys of its own.
            key = name if name == anytime else TRAINING + re.sub(r"[^\w\-. /]", "_", name)
            values[key] = value
    return values


def readable_name(record: Record) -> str:
    """Such as `tae,p=0.2,seed=0,3fa2c1`. Fit for a file's name; the ID's start sets it apart."""
    settings = ",".join(f"{name}={_short(value)}" for name, value in record.chosen.items())
    if len(settings) > LONGEST_NAME:
        settings = settings[: LONGEST_NAME + 1].rpartition(",")[0]
    name = ",".join(filter(None, [record.method, settings, f"seed={record.seed}", record.id[:6]]))
    return "".join(one if one.isalnum() or one in "=,.+-" else "_" for one in name)


def _short(value: object) -> str:
    if isinstance(value, tuple):
        return "+".join(map(_short, value))
    return f"{value:.3g}" if isinstance(value, float) else str(value)
