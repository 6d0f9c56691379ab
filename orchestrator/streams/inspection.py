"""One look at every image of a source: for faults, for copies, and for the range of deep pixels."""

from dataclasses import dataclass, replace

import numpy as np

from orchestrator.streams.decoding import Decoder
from orchestrator.streams.depth import Spread, pixel_range
from orchestrator.streams.source import Pool, Source

CIFAR_SHAPES = ([5000] * 10, [2500] * 20, [500] * 100)
CIFAR_SIZE, CIFAR_TEST_IMAGES = (32, 32), 10_000


@dataclass(frozen=True)
class Inspected:
    source: Source
    """Its training images know their copies."""
    unreadable: list[str]
    pixel_range: list[float] | None


def inspect(source: Source, size: int, decode: Decoder, drop_unreadable: bool) -> Inspected:
    unreadable, spreads = list[str](), list[Spread]()

    def inspected(pool: Pool) -> Pool:
        items = [pool.item(row) for row in range(len(pool.labels))]
        firsts, originals, readable = dict[object, int](), [], []
        for row, seen in enumerate(decode.inspect(items, size)):
            originals.append(firsts.setdefault(seen.digest or row, row))
            spreads.extend([Spread(*seen.spread)] if seen.spread else [])
            if seen.error and drop_unreadable:
                unreadable.append(f"{pool.where(row)}: {seen.error}")
            else:
                readable.append(row)
        return replace(pool, originals=np.array(originals, int)).only(np.array(readable, int))

    return Inspected(source.each_pool(inspected), unreadable, pixel_range(spreads))


def has_cifars_shape(source: Source) -> bool:
    """CIFAR repeats a few images. Its streams are those of published runs, in whatever form it
    comes, so they stay as they are."""
    tested = len(source.test.labels) if source.test else 0
    counts = np.bincount(source.train.labels).tolist()
    return tested == CIFAR_TEST_IMAGES and counts in CIFAR_SHAPES
