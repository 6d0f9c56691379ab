"""Narrows a source to what a recipe asks for, and gives it a test split if it has none."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from orchestrator.errors import BadInput
from orchestrator.streams.plan import SELECTION_SEED, rows_by_class
from orchestrator.streams.source import Pool, Source

TEST_PARTS = 5


def keep_classes(source: Source, names: Sequence[str]) -> Source:
    if strangers := sorted(set(names) - set(source.classes)):
        examples = ", ".join(source.classes[:5])
        raise BadInput(f"The data has no class {', '.join(strangers)}. Its first are {examples}.")
    kept = np.isin(source.classes, names)
    numbers = kept.cumsum() - 1

    def narrowed(pool: Pool) -> Pool:
        pool = pool.only(np.flatnonzero(kept[pool.labels]))
        return replace(pool, labels=numbers[pool.labels])

    classes = [name for name, keep in zip(source.classes, kept, strict=True) if keep]
    return replace(source.each_pool(narrowed), classes=classes)


def with_test_split(source: Source) -> Source:
    if source.test:
        return source
    chosen = []
    for label, rows in enumerate(rows_by_class(source.train.labels, len(source.classes))):
        rows = source.train.distinct(rows)
        count = max(1, len(rows) // TEST_PARTS) if len(rows) > 1 else 0
        chosen.append(np.random.RandomState([SELECTION_SEED, label, 1]).permutation(rows)[:count])
    tested = source.train.with_copies(np.concatenate(chosen))
    note = "the data has no test split, so a fifth of each class was set aside as one"
    return replace(
        source,
        train=source.train.only(np.flatnonzero(~tested)),
        test=source.train.only(np.flatnonzero(tested)),
        notes=[*source.notes, note],
    )
