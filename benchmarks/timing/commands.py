"""Times whole commands: a sweep of minute-long trials, `--help` and `status`."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.timing.work import SIDE
from orchestrator.__main__ import COMMANDS

SPACE = """
from ray import tune
from algos.presets import DELTA_PRINTED
from orchestrator import Final, LongTail, Space

space = Space(
    method="delta",
    stream=LongTail("cifar100", tasks=5),
    params=DELTA_PRINTED | {{"lr": tune.loguniform(1e-3, 1e-2)}},
    samples={trials},
    final=Final(seeds=range({slots})),
    max_concurrent={slots},
    gpus_per_trial=0,
)
"""
TRIAL_SECONDS, WAVES = 60, 4


@dataclass(frozen=True)
class Sweep:
    runs: int
    slots: int
    wall: float
    training: float
    """Summed over the runs, evaluation included."""
    steps: int
    scored: int
    """Images, summed over every evaluation of every run."""
    start_up: dict[str, float]


def launch(command: str, *arguments: object) -> float:
    started = time.monotonic()
    words = [sys.executable, "-m", f"orchestrator.{command}", *map(str, arguments)]
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - started


def time_sweep(slots: int, step_seconds: float) -> Sweep:
    """DELTA on the CPU, on a stream built beforehand, in full waves of which the last is final."""
    with tempfile.TemporaryDirectory() as folder:
        source, stream, space, out = (Path(folder, name) for name in ("a", "b", "space.py", "c"))
        _write_source(source, per_class=round(16 * TRIAL_SECONDS / step_seconds / 10))
        launch("build", "--data", source, "--tasks", 5, "--out", stream)
        space.write_text(SPACE.format(trials=(WAVES - 1) * slots, slots=slots))
        wall = launch("tune", "--space", space, "--data", stream, "--out", out)
        records = [json.loads(file.read_bytes()) for file in out.glob("*/*/record.json")]
        calls: list[tuple[str, object]] = [(name, "--help") for name in COMMANDS]
        start_up = {
            f"{name}{' --help' * (word == '--help')}": statistics.median(
                launch(name, word) for _ in range(3)
            )
            for name, word in (*calls, ("status", out))
        }
    return Sweep(
        runs=len(records),
        slots=slots,
        wall=wall,
        training=sum(record["train_seconds"] + record["evaluate_seconds"] for record in records),
        steps=sum(record["steps"] for record in records),
        scored=sum(
            sum(record["stream"][f"{record['split']}_counts"][: len(correct)])
            for record in records
            for correct in record["class_correct"]
        ),
        start_up=start_up,
    )


def _write_source(folder: Path, per_class: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from orchestrator.streams.images import encode_png

    folder.mkdir()
    for split, count in (("train", 10 * per_class), ("test", 500)):
        pixels = np.random.RandomState(count).randint(0, 256, (count, SIDE, SIDE, 3), np.uint8)
        table = pa.table({"image": list(map(encode_png, pixels)), "label": np.arange(count) % 10})
        pq.write_table(table, folder / f"{split}.parquet")
