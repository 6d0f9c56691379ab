"""Reads and decodes a stream with Ray Data, before any trial holds a core."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray
import ray.data
from ray._private.utils import get_num_cpus

from orchestrator.streams.stream import Shard, Stream

MAX_DECODERS = 8
# Images times their side. Fewer are decoded before Ray Data's workers have started.
PARALLEL_FROM = 10_000 * 32

Columns = dict[str, np.ndarray]


def on_this_node() -> dict[str, Any]:
    """Options of a Ray Data step.

    The driver's node is the one that is sure to exist and to see the files. Reserving no CPU lets
    the step run on a head that offers none, and on a cluster that other jobs have filled.
    `read_parquet` cannot: its listing step takes a CPU on any node, and waits for ever.
    """
    return {
        "compute": ray.data.TaskPoolStrategy(size=min(MAX_DECODERS, usable_cores())),
        "num_cpus": 0,
        "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()},
    }


def usable_cores() -> int:
    # Ray knows a container's limit, but not the cores that Slurm or taskset allow.
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else get_num_cpus()
    return max(1, int(min(allowed, get_num_cpus(override_docker_cpu_warning=True))))


def read_shards(stream: Stream, split: str) -> Sequence[Shard]:
    # Of a large split, each trial reads a task at a time for itself.
    if stream.is_large(split) or stream.images(split) * stream.manifest.image_size < PARALLEL_FROM:
        return stream.shards(split)
    tasks = [{"task": task} for task in range(len(stream.manifest.task_sizes))]
    dataset = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map_batches(
        partial(_read, stream, split), batch_size=1, **on_this_node()
    )
    # One row is one whole shard, so only the order of the tasks is left to restore.
    rows = sorted(dataset.iter_rows(), key=lambda row: row["task"])
    return [_unpack(row, stream.manifest.image_size) for row in rows]


def _read(stream: Stream, split: str, batch: Columns) -> pa.Table:
    (task,) = batch["task"].tolist()
    arrays = vars(stream.shard(split, task))
    packed = {
        name: pa.array([array.tobytes()], pa.large_binary()) for name, array in arrays.items()
    }
    return pa.table({"task": [task], **packed})


def _unpack(row: dict[str, bytes], size: int) -> Shard:
    return Shard(
        images=np.frombuffer(row["images"], np.uint8).reshape(-1, size, size, 3),
        labels=np.frombuffer(row["labels"], np.int64),
        held_out=np.frombuffer(row["held_out"], bool),
    )
