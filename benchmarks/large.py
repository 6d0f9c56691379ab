"""Builds streams of 224-pixel images at two sizes, and trains on the larger one's last task."""

import argparse
import io
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

CLASSES, TASKS, SIDE, DISTINCT = 100, 10, 224, 500
STEPS, BATCH = 20, 32
GB = 1e9


def write_photos(folder: Path, count: int) -> None:
    """JPEG files with a photograph's mix of smooth shapes and grain. A tenth are test images."""
    draws, files = np.random.RandomState(0), []
    for _ in range(DISTINCT):
        shapes = Image.fromarray(draws.randint(20, 236, (12, 16, 3), np.uint8)).resize((320, 240))
        grainy = np.asarray(shapes) + draws.randint(-10, 11, (240, 320, 1))
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(buffer := io.BytesIO(), "JPEG")
        files.append(buffer.getvalue())
    for number in range(count):
        split = "train" if number // CLASSES % 10 else "test"
        file = folder / split / str(number % CLASSES) / f"{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(files[number % DISTINCT])


def watch(*words: object) -> tuple[float, float]:
    """Seconds, and the peak memory of the whole process tree with shared pages counted once."""
    started, peak = time.monotonic(), 0
    process = psutil.Popen([sys.executable, "-m", *map(str, words)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            tree = [process, *process.children(recursive=True)]
            peak = max(peak, sum(one.memory_full_info().pss for one in tree))
        with suppress(psutil.TimeoutExpired):
            if process.wait(2):
                raise SystemExit(f"{words} failed")
    return time.monotonic() - started, peak


def train_last_task(folder: str) -> None:
    """TaE with ten ResNet-18 branches and 20 exemplars of each of the 90 earlier classes."""
    import torch

    from algos import hardware
    from algos.data import Reader
    from algos.engine import Cursor, Engine
    from algos.learner import Fit, Task, TaskInfo
    from algos.offline.tae import TaE, TaEConfig
    from orchestrator.runs.device import choose_device
    from orchestrator.store.location import Location
    from orchestrator.streams.stream import Stream

    stream, size = Stream.open(Location.of(folder)), CLASSES // TASKS
    config, shards = (
        TaEConfig(backbone="resnet18", batch_size=BATCH, lr=1e-3),
        stream.shards("train"),
    )
    device = hardware.prepare(config, choose_device())
    engine = Engine(
        TaE, config, task_sizes=[size] * TASKS, image_size=SIDE, seed=0, hardware=device
    )
    learner, draws = engine.learner, torch.Generator()
    assert isinstance(learner, TaE)

    def rows(task: int) -> Reader:
        return Reader(shards[task].images, shards[task].labels, device.device)

    # Earlier tasks are read as a run reads them, but leave random exemplars and masks: only
    # their sizes matter here.
    for task in range(TASKS):
        engine.cursor = Cursor(task)
        engine._grow_to(task + 1)
        if task:
            learner.branches.select(
                [torch.rand(one.shape) for one in learner.branches.parameters()]
            )
        if task < TASKS - 1:
            learner.memory.add_random(rows(task), 20, draws)
    data = rows(TASKS - 1)
    phases = learner.phases(Task(TaskInfo(TASKS - 1, CLASSES - size, size), data))
    engine.cursor = Cursor(TASKS - 1, [isinstance(one, Fit) for one in phases].index(True))
    next(cursor for cursor in engine.train_task(data) if cursor.step == STEPS)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{STEPS} TaE steps at batch {BATCH} on the last task: peak {peak / GB:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs=2, default=[10_000, 100_000], metavar="N")
    parser.add_argument("--train", metavar="STREAM", help=argparse.SUPPRESS)
    arguments, times = parser.parse_args(), []
    if arguments.train:
        return train_last_task(arguments.train)
    with tempfile.TemporaryDirectory() as scratch:
        for count in arguments.images:
            source, stream = Path(scratch, f"photos-{count}"), Path(scratch, f"stream-{count}")
            write_photos(source, count)
            options = ("--data", source, "--out", stream, "--image-size", SIDE, "--tasks", TASKS)
            seconds, peak = watch("orchestrator.build", *options)
            times.append(seconds)
            print(f"{count:,} images: {seconds:.0f} s, peak {peak / GB:.2f} GB", flush=True)
        print(f"Time grew {times[1] / times[0]:.1f}×", flush=True)
        subprocess.run([sys.executable, "-m", "benchmarks.large", "--train", stream], check=True)
    return None


if __name__ == "__main__":
    main()
