"""Tell a finished run's features from its read-out, to see where it loses accuracy.

    python -m benchmarks.diagnose STREAM RUN [RUN ...] > benchmarks/diagnoses/NAME.md

It scores on test, so it may explain a result but never choose a setting.
"""

import argparse

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from algos.bases import RecipeLearner
from algos.data import Reader, Rows
from algos.parts.features import Encoder, encode
from algos.parts.heads import MemoryReadout
from orchestrator.runs.predictor import Predictor
from orchestrator.store.location import Location
from orchestrator.streams.stream import Stream

COLUMNS = ("Method", "Final", "Last task's share", "Task told", "Class mean", "LDA", "Under 5")


def percent(hits: Tensor) -> str:
    return f"{100 * hits.float().mean():.1f}"


def of_scores(scores: Tensor, labels: Tensor, task_sizes: list[int]) -> list[str]:
    """Accuracy, the predictions that go to the last task, and accuracy within the true task."""
    tasks = torch.repeat_interleave(torch.tensor(task_sizes))
    predicted = scores.argmax(1)
    told = scores.masked_fill(tasks != tasks[labels, None], -torch.inf).argmax(1)
    last = tasks[predicted] == len(task_sizes) - 1
    return [percent(predicted == labels), percent(last), percent(told == labels)]


def of_memory(encoder: Encoder, memory: Rows, test: Rows, classes: int) -> list[str]:
    """Accuracy of two read-outs fitted on the memory, and the classes that it hardly holds."""
    features, labels = encode(encoder, test)
    stored, stored_labels = encode(encoder, memory)
    cells = []
    for kind in ("class_mean", "lda"):
        readout = MemoryReadout(kind, classes, features.shape[1])
        readout.fit_features(F.normalize(stored), stored_labels)
        cells.append(percent(readout(features).argmax(1) == labels))
    return [*cells, str(int((memory.labels.bincount(minlength=classes) < 5).sum()))]


def diagnose(stream: Stream, run: str) -> list[str]:
    predictor = Predictor(run, "cpu")
    record, engine = predictor.record, predictor.engine
    if record.fingerprint != stream.manifest.fingerprint:
        raise SystemExit(f"{run} was trained on another stream.")
    shards = [stream.shard("test", task) for task in range(record.tasks)]
    test = Reader(
        np.concatenate([shard.images for shard in shards]),
        np.concatenate([shard.labels for shard in shards]),
        engine.hardware.device,
    )
    learner, sizes = engine.learner.eval(), record.stream["task_sizes"][: record.tasks]
    with torch.no_grad(), engine.hardware.in_use():
        cells = [f"`{record.method}`", *of_scores(*encode(learner, test), sizes)]
        if isinstance(learner, RecipeLearner) and (memory := getattr(learner, "memory", None)):
            return cells + of_memory(learner.test_features, memory, test, sum(sizes))
    return [*cells, "", "", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stream")
    parser.add_argument("runs", nargs="+")
    arguments = parser.parse_args()
    stream = Stream.open(Location.of(arguments.stream))
    print("|", " | ".join(COLUMNS), "|\n|---" + "|---:" * (len(COLUMNS) - 1) + "|")
    for run in arguments.runs:
        print("|", " | ".join(diagnose(stream, run)), "|", flush=True)


if __name__ == "__main__":
    main()
