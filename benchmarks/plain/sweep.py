"""The plain loop on every run of a shortened TaE sweep: its images, network and schedule."""

import sys
import time
from collections import deque
from dataclasses import dataclass

import numpy as np
import torch

from benchmarks.plain import tae
from benchmarks.timing.work import Images, Plan
from orchestrator.store.location import Location
from orchestrator.store.parts import Part
from orchestrator.store.record import Record
from orchestrator.store.sweep_folder import STREAMS
from orchestrator.streams.stream import RunData, Stream

DEPTHS = {"resnet8": 1, "resnet32": 5}


@dataclass(frozen=True, kw_only=True)
class WholeRun(Plan):
    data: RunData
    record: Record

    @classmethod
    def of(cls, record: Record, data: RunData) -> "WholeRun":
        config = record.config
        return cls(
            method="tae",
            device="cpu",
            samples=1,
            warm_up=0,
            block=sys.maxsize,  # Until the task's batches run out.
            scored=0,
            tasks=record.tasks,
            depth=DEPTHS[config["backbone"]],
            batch=config["batch_size"],
            exemplars=config["memory_per_class"],
            data=data,
            record=record,
        )

    @property
    def classes_a_task(self) -> int:
        return self.record.stream["task_sizes"][0]

    def steps_on(self, task: int, images: int) -> int:
        """Whole batches, rounded down, which flatters the loop."""
        return self.record.config["epochs" if task else "first_epochs"] * images // self.batch

    def training_images(self, task: int) -> Images:
        return self.data.train[task].images, self.data.train[task].labels.astype(np.int64)

    def test_images(self, task: int = 0) -> Images:
        seen = self.data.scored[: task + 1]
        return np.concatenate([one.images for one in seen]), np.concatenate(
            [one.labels for one in seen]
        )


def plain_seconds(sweep: Location) -> float:
    """Of the processor, on one thread. Reading the data is not counted, and nothing is saved."""
    torch.set_num_threads(1)
    (name,), (part,) = (sweep / STREAMS).names(), Part.read(sweep)
    stream, seconds = Stream.open(sweep / STREAMS / name), 0.0
    for record in (row.record for row in part.rows if row.record):
        plan = WholeRun.of(record, RunData.scored_on(record.split, stream.shards))
        started = time.process_time()
        deque(tae.pieces(plan), maxlen=0)
        seconds += time.process_time() - started
    return seconds
