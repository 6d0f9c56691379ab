"""Decodes and resizes a source's images in order: a few in this process, many with Ray Data."""

import hashlib
import pickle
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from orchestrator.streams.depth import PixelRange, spread
from orchestrator.streams.images import (
    UNREADABLE,
    Item,
    encode_png,
    load_image,
    to_pixels,
    why_unreadable,
)

# Less work than this is done before Ray has started.
PARALLEL_ABOVE_BYTES = 2**28
CHUNK_BYTES = 2**24
IN_FLIGHT_BYTES = 2**28


@dataclass(frozen=True)
class Decoded:
    pixels: bytes = b""
    png: bytes = b""
    digest: bytes = b""
    """Of the source's pixels, whatever their format."""
    spread: Sequence[float] | None = None
    """Of deep pixels."""
    error: str | None = None


Work = Callable[[Item], Decoded]


class Decoder:
    """`connect` starts or joins a Ray, the first time that one is needed."""

    def __init__(
        self,
        connect: Callable[[], AbstractContextManager[Any]] | None = None,
        console: Console | None = None,
    ) -> None:
        self._connect, self._console = connect, console or Console(file=sys.stderr)
        self._ray: ExitStack | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if self._ray:
            self._ray.close()
            self._ray = None

    def __call__(
        self, items: Sequence[Item], size: int, scale: PixelRange | None = None
    ) -> Generator[Decoded, None, None]:
        return self._run("Decoding", partial(_resized, size, scale), items, size)

    def inspect(self, items: Sequence[Item], size: int) -> Iterator[Decoded]:
        return self._run("Checking", _inspected, items, size)

    def _run(
        self, title: str, work: Work, items: Sequence[Item], size: int
    ) -> Generator[Decoded, None, None]:
        length = max(1, min(512, CHUNK_BYTES // (3 * size**2)))
        jobs = [(work, items[start : start + length]) for start in range(0, len(items), length)]
        many = len(items) * 3 * size**2 > PARALLEL_ABOVE_BYTES
        with_ray = many and self._connect and not any(map(callable, items))
        chunks = self._with_ray(jobs) if with_ray else (_decode(*job) for job in jobs)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(
            *columns,
            console=self._console,
            disable=not (many or self._console.is_interactive),
            redirect_stdout=False,
            redirect_stderr=False,
        ) as progress:
            bar = progress.add_task(title, total=len(items))
            for chunk in chunks:
                progress.advance(bar, len(chunk))
                yield from chunk

    def _with_ray(self, jobs: Iterable[tuple[Any, ...]]) -> Iterator[list[Decoded]]:
        if self._ray is None and self._connect:  # First: it sets what Ray reads on import.
            self._ray = ExitStack()
            self._ray.enter_context(self._connect())
        import ray.data

        from orchestrator.streams.shards import on_this_node

        rows = [{"job": pickle.dumps(job)} for job in jobs]
        dataset: Any = ray.data.from_items(rows, override_num_blocks=len(rows))
        options = dataset.context.execution_options
        options.preserve_order = True
        options.resource_limits = options.resource_limits.copy(object_store_memory=IN_FLIGHT_BYTES)
        dataset = dataset.map_batches(_decode_block, batch_size=1, **on_this_node())
        for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
            yield [Decoded(**row) for row in block.to_pylist()]


def _resized(size: int, scale: PixelRange | None, item: Item) -> Decoded:
    pixels = to_pixels(item, size, scale)
    return Decoded(pixels.tobytes(), encode_png(pixels))


def _inspected(item: Item) -> Decoded:
    image = load_image(item)
    values = np.ascontiguousarray(image)
    digest = hashlib.sha256(repr(values.shape).encode())
    digest.update(values.data)
    deep = spread(values) if isinstance(image, np.ndarray) else None
    return Decoded(digest=digest.digest(), spread=deep)


def _decode(work: Work, items: Sequence[Item]) -> list[Decoded]:
    def one(item: Item) -> Decoded:
        try:
            return work(item)
        except UNREADABLE as error:
            return Decoded(error=why_unreadable(error))

    return list(map(one, items))


def _decode_block(batch: dict[str, np.ndarray]) -> pa.Table:
    fields = dict.fromkeys(("pixels", "png", "digest"), pa.binary())
    schema = pa.schema(fields | {"spread": pa.list_(pa.float64()), "error": pa.string()})
    decoded = _decode(*pickle.loads(batch["job"][0]))
    return pa.Table.from_pylist([vars(one) for one in decoded], schema)
