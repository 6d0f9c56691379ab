"""`check_learner`: does a method keep the contract that exact resume rests on?"""

import io
import pickle
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from algos import hardware
from algos.acting import AFTER_TRAINING
from algos.data import Reader
from algos.engine import Cursor, Diverged, Engine
from algos.learner import Do, Fit, Learner, Task, TaskInfo
from algos.static import Audit

IMAGE_SIZE = 8
TASKS = ((7, 2), (1,), (5, 3))
"""Images per class, by task: a task of one class of one image, and last batches of one."""
SMALL = {"batch_size": 4, "first_epochs": 2, "epochs": 2, "memory_size": 6}
AUDITED_STEPS = 8
"""Of each `Fit`: into its second epoch."""


class LearnerFault(AssertionError):
    """The message says what is wrong, and what to do about it."""


def check_learner(method: type[Learner], image_size: int = IMAGE_SIZE, **settings: Any) -> None:
    """Train on a few random images, resuming at every safe point. Takes seconds."""
    data = random_tasks(TASKS, image_size)

    def fresh() -> Engine:
        return small_engine(method, TASKS, image_size, **settings)

    before = _global_states()
    try:
        unbroken = _train_and_inspect(fresh(), data)
    except Diverged as error:
        raise LearnerFault(f"Training diverged: {error}. Look for a mean over no images.") from None
    for name, state in _global_states().items():
        if state != before[name]:
            raise LearnerFault(
                f"The method draws from {name}'s global generator, which no checkpoint holds. "
                "Draw from the generators that the engine hands you."
            )
    again = fresh()
    for _ in safe_points(again, data):
        pass
    if changed := differing(unbroken, again.learner.state_dict()):
        raise LearnerFault(
            f"Two runs with one seed end differently, first in {changed[0]}. Look for randomness "
            "that is not the engine's, or state that is shared between instances."
        )

    engine, lost = fresh(), dict[str, None]()
    while engine.cursor.task < len(data):
        start = engine.cursor
        next(cursor for cursor in safe_points(engine, data) if cursor != start)
        stopped, engine = engine, fresh()
        _resume(engine, stopped)
        lost |= dict.fromkeys(differing(_attributes(stopped.learner), _attributes(engine.learner)))
    images = data[0].fetch(torch.arange(2)).images
    scores = [{"the scores": _scores(one.learner, images)} for one in (again, engine)]
    if changed := differing(unbroken, engine.learner.state_dict()) or differing(*scores):
        suspects = f"What a checkpoint loses: {', '.join(lost)}. " if lost else ""
        raise LearnerFault(
            f"A resumed run ends differently, first in {changed[0]}, so some state is unsaved. "
            f"{suspects}Keep state in a parameter, a buffer or get_extra_state()."
        )
    if method.STATIC_LOSSES and engine.steps_done and engine.learner.config.cuda_graphs:
        # Enough whole batches for one shape to come thrice, once the memory is full.
        tasks = [(4 * (size := engine.learner.config.batch_size), size)] * 2
        _check_static(small_engine(method, tasks, image_size, **settings), tasks, image_size)


def random_tasks(
    tasks: Sequence[Sequence[int]], image_size: int = IMAGE_SIZE, device: str = "cpu"
) -> list[Reader]:
    draws, first, found = np.random.RandomState(0), 0, []
    for counts in tasks:
        labels = draws.permutation(first + np.repeat(np.arange(len(counts)), counts))
        images = draws.randint(0, 256, (len(labels), image_size, image_size, 3), dtype=np.uint8)
        found.append(Reader(images, labels, torch.device(device)))
        first += len(counts)
    return found


def small_engine(
    method: type[Learner],
    tasks: Sequence[Sequence[int]],
    image_size: int = IMAGE_SIZE,
    **settings: Any,
) -> Engine:
    small = {name: value for name, value in SMALL.items() if hasattr(method.Config, name)}
    small |= method.Config.CHECKED_WITH
    config = method.Config(**{**small, "lr": min(0.02, method.Config.lr), **settings})
    return Engine(
        method,
        config,
        task_sizes=[len(counts) for counts in tasks],
        image_size=image_size,
        seed=0,
        hardware=hardware.prepare(config, "cpu"),
    )


def safe_points(engine: Engine, data: Sequence[Reader]) -> Iterator[Cursor]:
    """Train to the end, pausing wherever the engine can be saved."""
    while engine.cursor.task < len(data):
        yield from engine.train_task(data[engine.cursor.task])
        engine.finish_task()
        yield engine.cursor


def saved(state: Mapping[str, Any]) -> dict[str, Any]:
    """The state as it comes back from a checkpoint."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return torch.load(io.BytesIO(buffer.getvalue()), map_location="cpu", weights_only=True)


def differing(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    return [name for name in {**first, **second} if not _equal(first.get(name), second.get(name))]


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return not differing(first, second)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_equal, first, second))
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return torch.equal(first.cpu(), second.cpu())
    return type(first) is type(second) and bool(np.array_equal(first, second))


def _train_and_inspect(engine: Engine, data: Sequence[Reader]) -> dict[str, Any]:
    learner, images, old = engine.learner, data[0].fetch(torch.arange(3)).images, 0
    for index, rows in enumerate(data):
        for _ in engine.train_task(rows):
            pass
        _check_declarations(engine, index + 1)
        info, state = TaskInfo(index, old, len(TASKS[index])), _checkpoint(learner.state_dict())
        learner.phases(Task(info, rows))
        if changed := differing(state, learner.state_dict()):
            raise LearnerFault(
                f"phases() changes {changed[0]}, but it is called again before every phase and "
                "after every resume. Move that work into a Do."
            )
        scores = _scores(learner, images)
        if (shape := list(getattr(scores, "shape", ()))) != [len(images), info.classes]:
            raise LearnerFault(
                f"forward() must return one score for each image and each class seen so far: "
                f"{[len(images), info.classes]} after task {index + 1}, but the shape is {shape}."
            )
        if scores.isnan().any():
            raise LearnerFault(f"forward() returns NaN after task {index + 1}.")
        if differing(state, learner.state_dict()) or not torch.equal(
            scores, _scores(learner, images)
        ):
            raise LearnerFault(
                "In evaluation mode, forward() must change nothing and draw nothing."
            )
        engine.finish_task()
        old = info.classes
    return _checkpoint(learner.state_dict())


def _check_static(engine: Engine, tasks: Sequence[Sequence[int]], image_size: int) -> None:
    learner, audits, phases = engine.learner, list[Audit](), engine.learner.phases

    def audited(phase: Do | Fit) -> Do | Fit:
        if isinstance(phase, Do):
            return phase
        audits.append(Audit(phase))
        return audits[-1].fit

    vars(learner)["phases"] = lambda task: list(map(audited, phases(task)))
    engine.most_steps = AUDITED_STEPS
    with suppress(Diverged):  # On noise and for longer than before, which is no fault.
        for _ in safe_points(engine, random_tasks(tasks, image_size)):
            pass
    if breach := next(filter(None, (audit.breach for audit in audits)), None):
        owner = next(base for base in type(learner).__mro__ if "STATIC_LOSSES" in vars(base))
        source = f", inherited from {owner.__name__}," * (owner is not type(learner))
        raise LearnerFault(
            f"STATIC_LOSSES{source} is True, but {breach}. A CUDA graph would repeat the earlier "
            "step. Keep what changes in the batch, or in a tensor that is updated in place, or "
            "set STATIC_LOSSES = False."
        )


def _check_declarations(engine: Engine, task: int) -> None:
    """An inherited one that no longer holds is no fault: it costs only the sharing."""
    read, method = set(engine.settings_read), type(engine.learner)
    for name, first in engine.learner.config.acts_from().items():
        owner = next(base for base in method.Config.__mro__ if name in vars(base))
        inherited = _is_built_in(owner) and not _is_built_in(method)
        if name in read and task < first < AFTER_TRAINING and not inherited:
            raise LearnerFault(
                f"{name} is declared to act from task {first}, but task {task} reads it. Change "
                "the declaration, or read the setting only where it acts."
            )


def _is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("algos.")


def _scores(learner: Learner, images: Tensor) -> Tensor:
    with torch.no_grad():
        return learner.eval()(images)


def _checkpoint(state: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return saved(state)
    except (pickle.PickleError, AttributeError, TypeError):
        raise LearnerFault(
            "The state_dict holds more than tensors, numbers, text, lists and dictionaries, so a "
            "checkpoint of it could not be loaded safely."
        ) from None


def _resume(engine: Engine, stopped: Engine) -> None:
    try:
        engine.load_state_dict(_checkpoint(stopped.state_dict()))
    except RuntimeError as error:
        raise LearnerFault(
            "A checkpoint does not fit a fresh learner. Create every parameter and buffer, at its "
            f"full shape, in __init__() or grow(). {error}"
        ) from None


def _attributes(learner: Learner) -> dict[str, Any]:
    """The plain data that hangs on a learner's modules."""
    plain = Tensor | np.ndarray | int | float | str | list | tuple | dict | set | None
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in learner.named_modules()
        for name, value in vars(module).items()
        if name not in _MODULE_ATTRIBUTES and isinstance(value, plain)
    }


def _global_states() -> dict[str, bytes]:
    return {
        "Python": pickle.dumps(random.getstate()),
        "NumPy": pickle.dumps(np.random.get_state()),
        "torch": torch.get_rng_state().numpy().tobytes(),
    }


_MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))
