"""The timed work, done by the engine."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from algos import METHODS, hardware
from algos.data import Reader, in_batches
from algos.engine import Engine
from algos.learner import Do, Task, TaskInfo
from algos.presets import DELTA_PRINTED
from benchmarks.timing.work import EXEMPLARS_TIMED, SIDE, Kind, Piece, Pieces, Plan

ACTIONS: dict[str, Kind] = {"select": "select", "centroids": "centroids", "herd": "herd"}


def pieces(plan: Plan, precision: str, streams: int) -> Pieces:
    """With several streams, that many runs take turns step by step, each on its CUDA stream."""
    runs = [_run(plan, precision) for _ in range(streams)]
    contexts: list[AbstractContextManager[Any]] = [nullcontext()]
    if streams > 1:
        contexts = [torch.cuda.stream(torch.cuda.Stream()) for _ in runs]
    while True:
        for run, context in zip(runs, contexts, strict=True):
            with context:
                piece = next(run, "end")
        if isinstance(piece, str):
            return
        if piece:
            yield piece


def _run(plan: Plan, precision: str) -> Iterator[Piece | None]:
    """Pauses after every step too."""
    method, size = METHODS[plan.method], plan.classes_a_task
    settings: dict[str, Any] = {"precision": precision, "lr": 1e-3}
    if plan.method == "tae":
        settings["memory_per_class"] = EXEMPLARS_TIMED
    else:
        settings |= DELTA_PRINTED  # What the plain loop runs.
    config, device = method.Config(**settings), torch.device(plan.device)
    engine = Engine(
        method,
        config,
        task_sizes=[size] * plan.tasks,
        image_size=SIDE,
        seed=0,
        hardware=hardware.prepare(config, plan.device),
        note=print,
        most_steps=plan.steps,
    )
    test = Reader(*plan.test_images(), device)
    for task in range(plan.tasks):
        data = Reader(*plan.training_images(task), device)
        points = engine.train_task(data)
        next(points)
        for phase in engine.learner.phases(Task(TaskInfo(task, task * size, size), data)):
            if isinstance(phase, Do):
                next(points)
                stored = EXEMPLARS_TIMED * task * size * (phase.name == "centroids")
                yield task, ACTIONS[phase.name], len(data) + stored
                continue
            for kind, steps in plan.blocks():
                for _ in range(steps):
                    next(points)
                    yield None
                yield task, kind, steps
        for _ in range(plan.samples):
            for batch in in_batches(test):
                engine.predict(batch.images).tolist()
            yield task, "evaluate", len(test)
        engine.finish_task()
