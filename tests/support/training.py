"""Small in-memory streams for the engine. Needs only torch."""

from algos import hardware, testing
from algos.engine import Engine
from algos.testing import safe_points, saved

__all__ = ["SIZE", "TASKS", "make_engine", "readers", "safe_points", "same", "saved", "train"]
SIZE, TASKS = testing.IMAGE_SIZE, testing.TASKS


def readers(tasks=TASKS, device="cpu"):
    return testing.random_tasks(tasks, SIZE, device)


def make_engine(method, tasks=TASKS, device="cpu", seed=0, **settings):
    short = dict.fromkeys(("first_epochs", "epochs"), 2) if hasattr(method.Config, "epochs") else {}
    if not hasattr(method.Config, "memory_size"):
        settings.pop("memory_size", None)
    config = method.Config(
        **{"batch_size": 4, "lr": 0.02, **short, **method.Config.CHECKED_WITH, **settings}
    )
    return Engine(
        method,
        config,
        task_sizes=[len(counts) for counts in tasks],
        image_size=SIZE,
        seed=seed,
        hardware=hardware.prepare(config, device),
    )


def train(engine, data):
    for _ in safe_points(engine, data):
        pass
    return engine.learner


def same(first, second):
    return not testing.differing({"": first}, {"": second})
