"""Per-task metrics as TensorBoard events."""

import struct
import time

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from orchestrator.store.record import Record
from orchestrator.store.run_folder import RunFolder


def log_latest_task(folder: RunFolder, record: Record) -> None:
    """One file per task: object stores cannot append, and a repeated task doubles no point."""
    task, prefix = len(record.accuracies), f"{'quick-' * record.quick}{record.split}"
    values = {
        f"{prefix}/accuracy": record.score("final_accuracy"),
        f"{prefix}/incremental_accuracy": record.score("incremental_accuracy"),
        f"{prefix}/mean_class_accuracy": record.score("mean_class_accuracy"),
        "time/train_seconds": record.train_seconds,
    }
    summary = Summary(value=[{"tag": tag, "simple_value": value} for tag, value in values.items()])
    event = Event(wall_time=time.time(), step=task, summary=summary).SerializeToString()
    parts = (struct.pack("<Q", len(event)), event)
    framed = b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
    folder.write(f"tensorboard/events.out.tfevents.{task:05d}", framed)
