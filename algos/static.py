"""Whether a `Fit` keeps the promise of `STATIC_LOSSES`, found out on a CPU.

A CUDA graph repeats one step's calls, with the same Python values and the same tensors from outside
the batch. So the calls of each step are noted, and set beside those of the step that it would copy.
"""

import sys
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import zip_longest
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from algos.data import Batch
from algos.graphs import EAGER_STEPS, holds_only_tensors, shape_of
from algos.learner import Fit

T = TypeVar("T")
READ_BACK = frozenset(
    {"item", "tolist", "numpy", "cpu", "equal", "allclose", "unique", "nonzero", "bincount"}
    | {f"__{name}__" for name in ("bool", "int", "float", "index", "array", "format", "repr")}
)


class Call(NamedTuple):
    name: str
    values: list[str]
    outside: list[Tensor]
    shapes: list[torch.Size]
    """Of what it returned."""
    place: str


class Audit:
    def __init__(self, fit: Fit) -> None:
        self.fit = replace(
            fit,
            prepare=self._noted(fit.prepare)
            if fit.prepare and fit.capture_prepare
            else fit.prepare,
            updates=[replace(update, loss=self._noted(update.loss)) for update in fit.updates],
        )
        """To be run in place of the one given."""
        self._breach: str | None = None
        self._waits = False

    @property
    def breach(self) -> str | None:
        """None too if a step waits for the device: it is then never captured, and trains well."""
        return None if self._waits else self._breach

    def _noted(self, function: Callable[[Batch], T]) -> Callable[[Batch], T]:
        seen, captured = Counter[object](), dict[object, list[Call]]()

        def noted(batch: Batch) -> T:
            self._waits |= not holds_only_tensors(batch)
            if self._waits:
                return function(batch)
            seen[shape := shape_of(batch)] += 1
            if seen[shape] <= EAGER_STEPS:
                return function(batch)
            with _Calls(batch) as step:
                result = function(batch)
            self._waits |= any(call.name in READ_BACK for call in step.calls)
            self._compare(captured.setdefault(shape, step.calls), step.calls)
            return result

        return noted

    def _compare(self, captured: list[Call], later: list[Call]) -> None:
        for then, now in zip_longest(captured, later):
            if not (then and now) or (then.name, len(then.values)) != (now.name, len(now.values)):
                breach = f"{(now or then).place} does not make the same calls in every step"
            elif then.values != now.values:
                old, new = next(two for two in zip(then.values, now.values) if two[0] != two[1])  # noqa: B905
                breach = f"{now.place} reads {old} in one step and {new} in a later one"
            elif not all(map(_interchangeable, then.outside, now.outside)):
                breach = f"{now.place} reads a tensor that is replaced, not updated in place"
            elif then.shapes != now.shapes:  # Only the host can size such a result.
                self._waits = True
                return
            else:
                continue
            self._breach = self._breach or breach
            return


class _Calls(TorchFunctionMode):
    def __init__(self, batch: Batch) -> None:
        super().__init__()
        self.calls: list[Call] = []
        # By identity. Holding on to them keeps that from being used again.
        self._own = {id(one): one for one in (batch.images, batch.labels, *batch.extra.values())}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = _leaves([args, kwargs or {}])
        outside = [one for one in given if isinstance(one, Tensor) and id(one) not in self._own]
        result = func(*args, **kwargs or {})
        made = [one for one in _leaves(result) if isinstance(one, Tensor)]
        self._own |= {id(one): one for one in made}
        name, shapes = getattr(func, "__name__", ""), [one.shape for one in made]
        self.calls.append(Call(name, list(map(_describe, given)), outside, shapes, _place()))
        return result


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for part in value for leaf in _leaves(part)]
    return [value]


def _describe(value: object) -> str:
    is_plain = isinstance(value, int | float | str | slice | np.generic | np.ndarray)
    return repr(value) if is_plain else type(value).__name__


def _interchangeable(first: Tensor, second: Tensor) -> bool:
    return first is second or first.data_ptr() == second.data_ptr() or torch.equal(first, second)


def _place() -> str:
    """The innermost line of the user's, or failing that of a built-in method's."""
    frame: FrameType | None = sys._getframe(2)
    places: list[tuple[bool, int, CodeType, int]] = []
    while frame and (module := frame.f_globals.get("__name__", "")) != __name__:
        if (package := module.partition(".")[0]) != "torch":
            places.append((package == "algos", len(places), frame.f_code, frame.f_lineno))
        frame = frame.f_back
    if not places:
        return "the loss"
    _, _, code, line = min(places)
    return f"{code.co_name}() at {code.co_filename}:{line}"
