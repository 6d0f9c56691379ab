"""Reads and decodes a stream with Ray Data, once for all the runs on it."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray
import ray.data
from ray._private.utils import get_num_cpus

from orchestrator.streams.stream import RunData, Shard, Stream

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


class SharedData:
    """Decodes beside the driver's loop, so that no worker waits for another's stream."""

    def __init__(self, streams: Sequence[Stream], decoder: Executor) -> None:
        self.streams = {stream.manifest.fingerprint: stream for stream in streams}
        # Enough for one stream's splits, so that the final runs reuse the search's training set.
        shards = lru_cache(3)(lambda key, split: read_shards(self.streams[key], split))

        def put(key: str, split: str) -> Any:
            return ray.put(RunData.scored_on(split, partial(shards, key)))

        self.put = lru_cache(3)(lambda key, split: decoder.submit(put, key, split))
        """Given a fingerprint and the scored split, the future reference to a run's data."""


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
