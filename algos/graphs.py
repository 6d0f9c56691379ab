"""CUDA graphs. These networks are so small that launching a step's kernels outlasts running them.

A graph holds a whole step, from augmentation to the optimisers, for one shape of batch. Nothing is
padded, and a graph is used only after it has matched the eager step, so it never changes a result.
"""

import gc
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from algos.data import Batch
from algos.hardware import is_out_of_memory

Step = Callable[[Batch], None]

# The first step of a shape makes the optimisers' state, and may be the only one of that shape.
EAGER_STEPS = 1
MOST_GRAPHS = 4

# Each stream keeps workspaces for cuBLAS, so streams are used again. Freeing a graph may free its
# stream's workspaces, so a stream serves one `Captured` at a time, whose graphs go together.
_idle_streams: list[torch.cuda.Stream] = []


class Captured:
    """Calls like `eager`, which may change only the tensors that `state` lists, in place."""

    def __init__(
        self,
        eager: Step,
        state: Callable[[], list[Tensor]],
        exact: bool,
        note: Callable[[str], None],
    ) -> None:
        self._eager, self._state, self._exact, self._note = eager, state, exact, note
        self._seen = Counter[object]()
        self._steps: dict[object, Step] = {}
        self._graphs: list[torch.cuda.CUDAGraph] = []
        self._stream = _idle_streams.pop() if _idle_streams else torch.cuda.Stream()
        weakref.finalize(self, _idle_streams.append, self._stream)
        torch.cuda.empty_cache()  # Or the pools of earlier phases' graphs would stay reserved.

    def __call__(self, batch: Batch) -> None:
        if not holds_only_tensors(batch):
            self._without_graph("its batch holds more than tensors")(batch)
            return
        shape = shape_of(batch)
        self._seen[shape] += 1
        if self._seen[shape] == EAGER_STEPS + 1 and len(self._steps) < MOST_GRAPHS:
            self._steps[shape] = self._capture(batch)
        self._steps.get(shape, self._eager)(batch)

    def _capture(self, batch: Batch) -> Step:
        host_generator = torch.get_rng_state()
        try:
            # A capture that fails cannot be cleaned up, so find out first whether it would.
            with self._undone() as expected, self._aside(), _never_waiting():
                self._eager(_copy(batch))
                if not torch.equal(torch.get_rng_state(), host_generator):
                    raise RuntimeError("it draws random numbers on the host")
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            return self._without_graph(str(error).partition("\n")[0])
        replay = self._record(_copy(batch))
        with self._undone() as replayed:
            replay(batch)
        if self._agree(replayed[0], expected[0]):
            return replay
        return self._without_graph("its replay differed from the eager step")

    def _record(self, static: Batch) -> Step:
        graph, inputs = torch.cuda.CUDAGraph(), list(_tensors(static).values())
        self._graphs.append(graph)
        with self._aside(), _no_collection():
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._eager(static)
            except RuntimeError as error:
                error.add_note("This was in capturing a CUDA graph. Try --set cuda_graphs=false.")
                raise
            finally:
                graph.capture_end()

        def replay(batch: Batch) -> None:
            for kept, value in zip(inputs, _tensors(batch).values(), strict=True):
                kept.copy_(value)
            graph.replay()

        return replay

    def _without_graph(self, cause: str) -> Step:
        self._note(f"A step runs without a CUDA graph, and so more slowly: {cause}.")
        return self._eager

    def _agree(self, replayed: Tensor, eager: Tensor) -> bool:
        if self._exact:
            return torch.equal(replayed, eager)
        return bool((replayed - eager).norm() <= 0.05 * eager.norm() + 1e-4)

    @contextmanager
    def _undone(self) -> Iterator[list[Tensor]]:
        """Takes a trial step back, and leaves in the list how far it moved each number."""
        state, moves = [tensor.detach() for tensor in self._state()], list[Tensor]()
        before = [tensor.clone() for tensor in state]
        try:
            with torch.random.fork_rng([torch.cuda.current_device()]):
                yield moves
            moves.append((_flat(state) - _flat(before)).nan_to_num(0, 0, 0))
        finally:
            for tensor, value in zip(state, before, strict=True):
                tensor.copy_(value)

    @contextmanager
    def _aside(self) -> Iterator[None]:
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)


def holds_only_tensors(batch: Batch) -> bool:
    return all(isinstance(one, Tensor) for one in batch.extra.values())


def shape_of(batch: Batch) -> object:
    """Batches that agree in this share a graph."""
    return tuple(
        (name, one.shape, one.stride(), one.dtype) for name, one in _tensors(batch).items()
    )


@contextmanager
def _never_waiting() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(before)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Collecting another graph would end this one's capture."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _flat(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten().float() for tensor in tensors])


def _tensors(batch: Batch) -> dict[str, Tensor]:
    return {" images": batch.images, " labels": batch.labels, **batch.extra}


def _copy(batch: Batch) -> Batch:
    extra = {name: value.clone() for name, value in batch.extra.items()}
    return Batch(batch.images.clone(), batch.labels.clone(), extra)
