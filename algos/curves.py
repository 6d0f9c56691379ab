"""A task's training curves. Each step leaves its numbers on the device, which is read seldom.

The host then goes through them step by step, so no point depends on when it was read.
"""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor

STEPS_BETWEEN_READS = 100
POINTS_A_FIT, POINTS_A_TASK = 50, 200
MOST_NAMES = 256
LAST_VALUES = 4
LOSS = "loss/"
# Not NaN, which is a value worth seeing.
ABSENT = torch.finfo(torch.float32).min

_RECORDING = ContextVar["Curves | None"]("curves", default=None)


class _Unread(NamedTuple):
    step: int
    ends_point: bool
    rates: Mapping[str, float]


class Curves:
    def __init__(self, device: torch.device) -> None:
        # A CUDA graph writes to fixed addresses, so each step's row is copied out after it.
        self._row = torch.full((MOST_NAMES,), ABSENT, dtype=torch.float32, device=device)
        self._rows = self._row.repeat(STEPS_BETWEEN_READS, 1)
        self._unread: list[_Unread] = []
        self.start_task()

    def start_task(self) -> None:
        self.start_phase()
        self.steps = 0
        """Taken in this task."""
        self._points: dict[str, list[tuple[int, float]]] = {}

    def start_phase(self) -> None:
        self.read()
        self.fault: tuple[int, str] | None = None
        """The first step with a loss term that is not finite, and what led up to it."""
        self.is_full = False
        self._names: list[str] = []
        self._slots: dict[tuple[str, ...], Tensor] = {}
        self._sums: dict[str, tuple[float, int]] = {}
        self._last: dict[str, list[float]] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Where `log` goes."""
        token = _RECORDING.set(self)
        try:
            yield
        finally:
            _RECORDING.reset(token)

    def write(self, names: tuple[str, ...], values: Tensor | float) -> None:
        """This step's value of each name. It can be part of a CUDA graph."""
        if names not in self._slots:
            if len(self._names) + len(names) > MOST_NAMES:
                self.is_full = True
                return
            self._slots[names] = self._row[len(self._names) :][: len(names)]
            self._names += names
        if isinstance(values, Tensor) and (values.is_cuda or self._row.is_cpu):
            self._slots[names].copy_(values.detach())
        else:
            self._slots[names].fill_(float(values))

    def end_step(self, step: int, done: int, of: int, rates: Mapping[str, float]) -> None:
        """The run's `step` was the `done`th `of` its phase."""
        self.steps += 1
        self._keep_row(_Unread(step, done % math.ceil(of / POINTS_A_FIT) == 0 or done == of, rates))

    def end_action(self, step: int) -> None:
        if self._names:
            self._keep_row(_Unread(step, True, {}))

    def add(self, step: int, name: str, value: float) -> None:
        """A point as it is, in place of any that the name has at this step."""
        points = self._points.setdefault(name, [])
        if self.has(step, name):
            points.pop()
        points.append((step, value))

    def has(self, step: int, name: str) -> bool:
        return any(last == step for last, _ in self._points.get(name, [])[-1:])

    def points(self) -> list[tuple[int, str, float]]:
        """Each one's step, name and value, in that order."""
        self.read()
        return sorted((at, name, one) for name, each in self._points.items() for at, one in each)

    def read(self) -> None:
        """Waits for the device."""
        unread, self._unread = self._unread, []
        rows = self._rows[: len(unread), : len(self._names)].tolist() if unread else []
        for (step, ends_point, rates), row in zip(unread, rows, strict=True):
            values = {
                name: one for name, one in zip(self._names, row, strict=True) if one != ABSENT
            }
            self._watch(step, {name: one for name, one in values.items() if name.startswith(LOSS)})
            for name, value in values.items():
                total, count = self._sums.get(name, (0.0, 0))
                self._sums[name] = total + value, count + 1
            if ends_point:
                self._end_point(step, rates)

    def state_dict(self) -> dict[str, Any]:
        self.read()
        state = {"steps": self.steps, "fault": self.fault, "points": self._points}
        return copy.deepcopy(state | {"sums": self._sums, "last": self._last})

    def load_state_dict(self, state: Mapping[str, Any] | None) -> None:
        """A checkpoint from before there were curves has none."""
        self.start_task()
        if state := copy.deepcopy(state):
            self.steps, self.fault, self._points = state["steps"], state["fault"], state["points"]
            self._sums, self._last = state["sums"], state["last"]

    def _keep_row(self, unread: _Unread) -> None:
        self._rows[len(self._unread)].copy_(self._row)
        self._row.fill_(ABSENT)
        self._unread.append(unread)
        if len(self._unread) == STEPS_BETWEEN_READS:
            self.read()

    def _end_point(self, step: int, rates: Mapping[str, float]) -> None:
        means = {name: total / count for name, (total, count) in self._sums.items()}
        self._sums = {}
        for name, value in {**rates, **means}.items():
            self.add(step, name, value)
            if len(self._points[name]) > POINTS_A_TASK:  # A task of very many phases.
                self._points[name] = self._points[name][::2]

    def _watch(self, step: int, terms: Mapping[str, float]) -> None:
        for name, value in terms.items():
            self._last[name] = [*self._last.get(name, []), value][-LAST_VALUES:]
        gone = {name: self._last[name] for name in terms if not math.isfinite(terms[name])}
        if gone and not self.fault:
            self.fault = step, _what_went(gone)


def log(name: str, value: Tensor | float) -> None:
    """Add to the curve of this name; of a tensor, its mean. Outside training it does nothing."""
    if curves := _RECORDING.get():
        if isinstance(value, Tensor) and value.dim():
            value = value.detach().float().mean()
        curves.write((str(name),), value)


def _what_went(terms: Mapping[str, Sequence[float]]) -> str:
    """A weight that blows up takes every term with it. The one that was largest comes first."""
    names = sorted(terms, key=lambda name: (-sum(map(abs, terms[name][-2:-1])), name))
    first, *others = (f"{name} ({', '.join(f'{v:.3g}' for v in terms[name])})" for name in names)
    return f"{first} went first" + f", in one step with {', '.join(others)}" * bool(others)
