"""Scores a model on every class seen so far, without telling it the task, and sizes it."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable

from torch import Tensor, nn

from algos.data import Rows, in_batches
from algos.engine import Engine
from algos.parts.memory import Memory

Confusion = Counter[tuple[int, int]]
"""How often each (true, predicted) pair occurred."""


def evaluate(
    engine: Engine, tasks: Iterable[Rows], between_batches: Callable[[], None]
) -> Confusion:
    confusion = Confusion()
    for rows in tasks:
        for batch in in_batches(rows):
            between_batches()
            predicted = engine.predict(batch.images)
            confusion.update(zip(batch.labels.tolist(), predicted.tolist(), strict=True))
    return confusion


def accuracy_midway(
    engine: Engine, tasks: Iterable[Rows], between_batches: Callable[[], None]
) -> float:
    """In percent. Scores that are NaN are no divergence here: the task may not be far enough."""
    correct = images = 0
    with engine.midway():
        for batch in itertools.chain.from_iterable(map(in_batches, tasks)):
            between_batches()
            scores = engine.scores(batch.images)
            hits = (scores.argmax(1) == batch.labels) & ~scores.isnan().any(1)
            correct, images = correct + int(hits.sum()), images + len(batch)
    return 100 * correct / images


def stored_bytes(learner: nn.Module) -> tuple[int, int]:
    """Of everything that the method keeps besides images, and of the images that it keeps."""
    model = sum(
        value.nbytes for value in learner.state_dict().values() if isinstance(value, Tensor)
    )
    memories = [module for module in learner.modules() if isinstance(module, Memory)]
    return model, sum(memory.pixels[: len(memory)].nbytes for memory in memories)
