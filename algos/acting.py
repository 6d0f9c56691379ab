"""From which task a setting acts. Runs that agree until then can share their start.

A declaration only plans that. The engine notes which declared settings a method really reads, and
a start is never handed to a run that differs in one of them.
"""

import functools
import sys
import typing
from dataclasses import dataclass, fields
from typing import Annotated, Any, TypeVar

T = TypeVar("T")
AFTER_TRAINING = sys.maxsize


@dataclass(frozen=True)
class ActsFrom:
    """For use in `Annotated`: nothing reads the field before this task. The first task is 1."""

    task: int


Later = Annotated[T, ActsFrom(2)]
"""A setting that the first task does not read."""
ReadOut = Annotated[T, ActsFrom(AFTER_TRAINING)]
"""A setting that only predictions read."""


def declared(config: type) -> dict[str, int]:
    return _declared(config)  # The cache's own signature takes no dataclass, says mypy.


@functools.cache
def _declared(config: type) -> dict[str, int]:
    hints = typing.get_type_hints(config, include_extras=True)
    return {
        field.name: mark.task
        for field in fields(config)
        for mark in getattr(hints[field.name], "__metadata__", ())
        if isinstance(mark, ActsFrom)
    }


def watched(config: T, read: set[str]) -> T:
    """An equal config, which adds the name of each declared setting to `read` when it is read."""
    kind: type = type(config)
    names = declared(kind)
    # What `__post_init__` has worked out may rest on any of them.
    indirect = {"__dict__", *vars(config)} - {field.name for field in fields(kind)}

    def look_up(self: Any, name: str) -> Any:
        if name in names:
            read.add(name)
        elif name in indirect:
            read.update(names)
        return kind if name == "__class__" else object.__getattribute__(self, name)

    if not names:
        return config
    twin: Any = object.__new__(type(kind.__name__, (kind,), {"__getattribute__": look_up}))
    for name in {*vars(config), *(field.name for field in fields(kind))}:  # Some may be slots.
        object.__setattr__(twin, name, getattr(config, name))
    return twin
