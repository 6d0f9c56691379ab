"""Time `Predictor` against the bare network, and the reading of sources in memory.

    OMP_NUM_THREADS=1 python -m benchmarks.predict

Times are the processor's, so other work on the machine matters little.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import TensorDataset

from algos import METHODS
from orchestrator import LongTail
from orchestrator.build import make_stream
from orchestrator.runs.predictor import Predictor
from orchestrator.runs.run import Run, RunOptions
from orchestrator.runs.spec import RunSpec
from orchestrator.store.location import Location
from orchestrator.streams.draft import Drafter
from orchestrator.streams.stream import RunData

SIDE, BATCH = 32, 128
REPEATS = {1: 100, 128: 3, 2048: 1}


def noise(count: int) -> tuple[np.ndarray, np.ndarray]:
    images = np.random.RandomState(0).randint(0, 256, (count, SIDE, SIDE, 3), np.uint8)
    return images, np.arange(count) % 10


def milliseconds(repeats: int, *calls: Callable[[], object]) -> list[float]:
    """The least of each, taken in turn."""
    times = np.empty((repeats, len(calls)))
    for repeat, place in np.ndindex(times.shape):
        start = time.process_time()
        calls[place]()
        times[repeat, place] = time.process_time() - start
    return (1000 * times.min(0)).tolist()


def trained(folder: Path) -> Predictor:
    stream = make_stream(noise(50), folder / "stream", lambda line: None, tasks=1)
    method = METHODS["er"]
    spec = RunSpec(
        method=method, config=method.Config(), seed=0, stream=stream.manifest, split="test", code={}
    )
    data, out = RunData.scored_on("test", stream.shards), Location.of(folder / "run")
    run = Run(spec, data, out, RunOptions(device="cpu", save_seconds=600))
    while run.running:
        run.advance()
    return Predictor(folder / "run", "cpu")


def bare(model: Predictor, images: np.ndarray) -> None:
    for batch in torch.from_numpy(images).permute(0, 3, 1, 2).split(BATCH):
        model.engine.scores(batch)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model = trained(Path(scratch))
        print("| Images | Network, ms | uint8 array | Float tensor | List of arrays | `evaluate` |")
        for count, repeats in REPEATS.items():
            images, labels = noise(count)
            floats = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
            network, *others = milliseconds(
                repeats,
                partial(bare, model, images),
                *(partial(model, form) for form in (images, floats, list(images))),
                partial(model.evaluate, (images, labels)),
            )
            ratios = " | ".join(f"{one / network:.2f}×" for one in others)
            print(f"| {count:,} | {network:,.1f} | {ratios} |", flush=True)
        print("\n| Images | Source | Key, s | Stream, s |")
        for count in (500, 10_000):
            images, labels = noise(count)
            floats = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
            for source in ((images, labels), TensorDataset(floats, torch.from_numpy(labels))):
                recipe, out = LongTail(source), tempfile.mkdtemp(dir=scratch)
                key, build = milliseconds(
                    1,
                    partial(Drafter().key, recipe, False),
                    partial(make_stream, recipe, out, lambda line: None),
                )
                print(f"| {count:,} | {recipe.source.name} | {key / 1e3:.2f} | {build / 1e3:.1f} |")


if __name__ == "__main__":
    main()
