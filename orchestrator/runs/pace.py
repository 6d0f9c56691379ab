"""What a run's work costs here, from a few steps of a few tasks on random images."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from algos import hardware
from algos.config import Config, ScheduleConfig
from algos.data import Reader, Rows
from algos.engine import Cursor, Engine
from algos.frozen.base import FeatureRows, OnFrozenFeatures
from algos.parts.memory import Reservoir
from algos.testing import random_tasks
from orchestrator.runs import checkpoint
from orchestrator.runs.spec import RunSpec

# Enough for a step to be captured as a CUDA graph, and then timed.
MOST_STEPS, FIT_SECONDS = 12, 0.4
# A processor's time for a step is close to proportional to its batch, unless the step is short.
SMALL_BATCH, SHORT_STEP_SECONDS = 16, 0.04
SCORED_IMAGES, BATCH_SIZES = 32, ("batch_size", "replay_size")


@dataclass(frozen=True)
class Pace:
    """By the index of each task that was rehearsed."""

    step: dict[int, float]
    """Seconds, for a full batch."""
    action: dict[int, float]
    """Seconds for each image, new or stored, in herding and the like."""
    scoring: dict[int, float]
    """Seconds for each image."""
    state_bytes: dict[int, float]
    """Of a checkpoint, without stored images."""
    by_image: bool
    """Whether a part-filled batch takes less time."""

    def seconds(self, spec: RunSpec) -> list[float]:
        """Of each task's training."""
        config, counts = spec.config, spec.stream.trained_counts(spec.split)[: spec.tasks]
        steps: Sequence[float] = config.planned_steps(counts)
        if self.by_image:
            singly = replace(config, batch_size=1).planned_steps(counts)
            steps = [images / config.batch_size for images in singly]
        if issubclass(spec.method, OnFrozenFeatures):  # Their cost is in the classes.
            return [_at(self.action, task) for task in range(spec.tasks)]
        return [
            steps[task] * _at(self.step, task)
            + (sum(counts[task]) + _stored(config, counts[:task])) * _at(self.action, task)
            for task in range(spec.tasks)
        ]

    def scoring_seconds(self, spec: RunSpec) -> list[float]:
        counts, ends = spec.stream.scored_counts(spec.split), np.cumsum(spec.stream.task_sizes)
        return [sum(counts[: ends[task]]) * _at(self.scoring, task) for task in range(spec.tasks)]

    def checkpoint_bytes(self, spec: RunSpec, tasks: int) -> float:
        images = _stored(spec.config, spec.stream.trained_counts(spec.split)[:tasks])
        return _at(self.state_bytes, tasks - 1) + images * 3 * spec.stream.image_size**2


def measure_pace(spec: RunSpec, device: str) -> Pace:
    """The first, second and last task. A method that cannot skip the others raises."""
    config = spec.config
    tasks = sorted({0, min(1, len(spec.stream.task_sizes) - 1), len(spec.stream.task_sizes) - 1})
    if issubclass(spec.method, OnFrozenFeatures):  # Their tasks are all alike.
        return _rehearse(spec, device, tasks[:1])
    if device == "cpu":
        usual = SMALL_BATCH if isinstance(config, ScheduleConfig) else SMALL_BATCH // 4
        shrink = max(1, config.batch_size // usual)
        sizes = {name: getattr(config, name) for name in BATCH_SIZES if hasattr(config, name)}
        small: dict[str, Any] = {name: -(-size // shrink) for name, size in sizes.items()}
        scale = config.batch_size / small["batch_size"]
        pace = _rehearse(replace(spec, config=replace(config, **small)), device, tasks)
        if scale == 1 or max(pace.step.values()) > SHORT_STEP_SECONDS:
            steps = {task: scale * seconds for task, seconds in pace.step.items()}
            return replace(pace, step=steps, by_image=True)
    return _rehearse(spec, device, tasks)


def _rehearse(spec: RunSpec, device: str, tasks: Sequence[int]) -> Pace:
    config, size = spec.config, spec.stream.image_size
    engine = spec.new_engine(hardware.prepare(config, device))
    pace = Pace({}, {}, {}, {}, by_image=False)
    # Offline methods come round again; the others need a batch for each step.
    batches = 2 if isinstance(config, ScheduleConfig) and device == "cpu" else MOST_STEPS
    for task in tasks:
        classes, old = spec.stream.task_sizes[task], sum(spec.stream.task_sizes[:task])
        images = config.batch_size * max(batches, -(-classes // config.batch_size))
        (rows,) = random_tasks([[images]], size, device)
        rows.labels = old + torch.arange(images) % classes
        engine.cursor = Cursor(task)
        memory = getattr(engine.learner, "memory", ())
        pace.step[task], action = _train(engine, rows)
        frozen = isinstance(engine.learner, OnFrozenFeatures)
        pace.action[task] = action if frozen else action / (images + len(memory))
        scored = rows.fetch(torch.arange(SCORED_IMAGES if device == "cpu" else 128) % images).images
        engine.scores(scored[:2])
        start = _now(engine)
        engine.scores(scored)
        pace.scoring[task] = (_now(engine) - start) / len(scored)
        state = checkpoint.pack(engine.state_dict(), spec.new_record())
        pace.state_bytes[task] = len(state) - len(memory) * 3 * size**2
    return pace


def _train(engine: Engine, rows: Reader) -> tuple[float, float]:
    """The seconds of a step, and of all actions."""
    learner, laps, actions = engine.learner, dict[int, list[float]](), 0.0
    data: Rows = rows
    if isinstance(learner, OnFrozenFeatures):
        features = torch.randn(len(rows), learner.backbone.width)
        data = FeatureRows(features, rows.labels, rows.device)
    elif isinstance(memory := getattr(learner, "memory", None), Reservoir) and not len(memory):
        # Or there would be nothing to replay in the few steps that are timed.
        memory.to(rows.device).offer(rows, torch.arange(len(rows)), torch.Generator())
    while True:
        points = engine.train_task(data)
        cursor, is_action, start = next(points), engine.action_is_next, _now(engine)
        for following in points:
            seconds, timed = _now(engine) - start, laps.setdefault(cursor.phase, [])
            if is_action:
                actions += seconds
            elif following.phase == cursor.phase:
                timed.append(seconds)
                if len(timed) >= MOST_STEPS - 2 or sum(timed[1:]) > FIT_SECONDS:
                    engine.cursor = Cursor(cursor.task, cursor.phase + 1)
                    break
            cursor, is_action, start = following, engine.action_is_next, _now(engine)
        else:
            typical = [statistics.median(one[1:] or one) for one in laps.values() if one]
            return statistics.fmean(typical or [0]), actions


def _now(engine: Engine) -> float:
    if engine.hardware.device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def _stored(config: Config, tasks: Sequence[Sequence[int]]) -> int:
    counts = [count for task in tasks for count in task]
    if isinstance(config, ScheduleConfig):
        return sum(min(count, config.quota(len(counts))) for count in counts)
    return min(sum(counts), getattr(config, "memory_size", 0) or 0)


def _at(known: dict[int, float], task: int) -> float:
    return float(np.interp(task, list(known), list(known.values())))
