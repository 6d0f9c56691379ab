"""A run's curves as TensorBoard events."""

import struct
import time
from collections.abc import Mapping

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from orchestrator.store import curves
from orchestrator.store.record import Record
from orchestrator.store.run_folder import RunFolder


def log_latest_task(folder: RunFolder, record: Record) -> None:
    """One file per task: object stores cannot append, and a repeated task doubles no point.

    Scores are against the task, and the other curves against the step.
    """
    task, split = len(record.accuracies), f"{'quick-' * record.quick}{record.split}/"

    def tag(name: str) -> str:
        if curves.is_score(name, record) or name == f"{record.split}_{curves.ANYTIME}":
            return split + name.removeprefix(f"{record.split}_")
        return curves.TRAINING + name

    scores = {tag(name): value for name, value in curves.task_scores(record).items()}
    by_step: dict[int, dict[str, float]] = {}
    for step, name, value in curves.points_of(curves.read_curves(folder.location), task):
        if not curves.is_score(name, record):
            by_step.setdefault(step, {})[tag(name)] = value
    events = [(task, scores | {"time/train_seconds": record.train_seconds}), *by_step.items()]
    # TensorBoard names a run after its folder.
    name = f"tensorboard/{curves.readable_name(record)}/events.out.tfevents.{task:05d}"
    folder.write(name, b"".join(_framed(*event) for event in events))


def _framed(step: int, values: Mapping[str, float]) -> bytes:
    summary = Summary(value=[{"tag": tag, "simple_value": value} for tag, value in values.items()])
    event = Event(wall_time=time.time(), step=step, summary=summary).SerializeToString()
    parts = (struct.pack("<Q", len(event)), event)
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
