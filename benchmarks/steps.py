"""Count what a step at task 10 asks of a GPU, on the pretend one. Counts are not times."""

from collections.abc import Iterator
from typing import Any

from algos import METHODS, hardware
from algos.engine import Cursor, Engine
from algos.presets import DELTA_PLUS
from algos.testing import random_tasks

# Small rates, because the pixels are noise.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "DELTA": ("delta", {"lr": 1e-3, "memory_size": 64}),
    "DELTA+": ("delta", DELTA_PLUS | {"lr": 1e-3, "memory_size": 64}),
    "TaE": ("tae", {"lr": 1e-3, "memory_per_class": 1}),
}
TASKS, SETTLING_STEPS = 10, 3
COUNTED = {"kernel": "Device ops outside the graph", "copy": "Copies from the host"}


def steady_steps(case: str, device: str, steps: int, side: int, **more: Any) -> Iterator[Cursor]:
    """Each `next` takes one whole step of the last task, after its graph has been captured."""
    name, settings = CASES[case]
    config = METHODS[name].Config(**settings | more)
    batches = SETTLING_STEPS + steps + 1 if name == "delta" else 1
    earlier = [8, 8] if name == "delta" else [1, 1]
    last = batches * config.batch_size - (0 if name == "delta" else 2 * (TASKS - 1))
    *tasks, final = random_tasks([*[earlier] * (TASKS - 1), [last - 1, 1]], side, device)
    engine = Engine(
        METHODS[name],
        config,
        task_sizes=[2] * TASKS,
        image_size=side,
        seed=0,
        hardware=hardware.prepare(config, device),
        note=print,
        most_steps=1,
    )
    for rows in tasks:
        for _ in engine.train_task(rows):
            pass
        engine.finish_task()
    engine.most_steps = None
    points = engine.train_task(final)
    next(cursor for cursor in points if cursor.step == SETTLING_STEPS)
    return points


def count(case: str, steps: int = 4) -> dict[str, int]:
    """The most of each event in any of some steps."""
    from benchmarks.pretend_gpu import DEVICE

    points, most = steady_steps(case, "cuda", steps, side=8, precision="fp32"), dict[str, int]()
    for _ in range(steps):
        DEVICE.counts.clear()
        next(points)
        for event in ("kernel", "copy", "wait", "replay", "replayed"):
            most[event] = max(most.get(event, 0), DEVICE.counts[event])
    return most


def main() -> None:
    from benchmarks import pretend_gpu

    if reason := pretend_gpu.why_unavailable():
        raise SystemExit(f"Cannot count: {reason}.")
    with pretend_gpu.installed():
        counts = {case: count(case) for case in CASES}
    print(f"| Per step | {' | '.join(CASES)} |\n|---|{'---:|' * len(CASES)}")
    for event, title in (COUNTED | {"replayed": "Ops inside the graph"}).items():
        print(f"| {title} | {' | '.join(f'{one[event]:,}' for one in counts.values())} |")


if __name__ == "__main__":
    main()
