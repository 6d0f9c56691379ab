"""A place in a running process where code keeps a value."""

import functools
import importlib
import os
import sys
from types import FunctionType
from typing import Any, NamedTuple

import torch

from orchestrator.runs.code.imports import is_users, package_of


class Missing:
    """What an empty slot holds."""


class Slot(NamedTuple):
    module: str
    path: tuple[str, ...]

    def __str__(self) -> str:
        return ".".join((self.module, *self.path))

    def get(self) -> Any:
        if self in SWITCHES:
            return SWITCHES[self][0]()
        owner, name = self._owner(), self.path[-1]
        if owner is os.environ:
            return os.environ.get(name, Missing)
        if isinstance(owner, type):  # As it is stored: neither inherited nor bound.
            return vars(owner).get(name, Missing)
        return getattr(owner, name, Missing)

    def set(self, value: Any) -> None:
        if self in SWITCHES:
            SWITCHES[self][1](value)
        elif self._owner() is os.environ:
            os.environ[self.path[-1]] = value
        else:
            setattr(self._owner(), self.path[-1], value)

    def _owner(self) -> Any:
        return functools.reduce(getattr, self.path[:-1], importlib.import_module(self.module))


DEFAULT_DTYPE = Slot("torch", ("default_dtype",))
SWITCHES: dict[Slot, tuple[Any, Any]] = {
    DEFAULT_DTYPE: (torch.get_default_dtype, torch.set_default_dtype),
    Slot("torch", ("float32_matmul_precision",)): (
        torch.get_float32_matmul_precision,
        torch.set_float32_matmul_precision,
    ),
}
"""Values that only a call can read or set."""


def members(kind: type) -> dict[str, Any]:
    """What was written into a class, without what Python and its decorators added."""
    return {
        name: value
        for name, value in vars(kind).items()
        if name != "_abc_impl" and (not name[0] == name[-1] == "_" or _is_written(value, kind))
    }


def is_in_its_module(kind: type) -> bool:
    found: Any = sys.modules.get(kind.__module__)
    for name in kind.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is kind


def _is_written(value: Any, kind: type) -> bool:
    function = getattr(value, "__func__", value)
    while isinstance(function, FunctionType) and hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    if not isinstance(function, FunctionType):
        return False
    home = package_of(function.__globals__.get("__name__"))
    if function.__code__.co_qualname.startswith("__create_fn__") or home.startswith("namedtuple_"):
        return False
    return home == "algos" or is_users(function.__globals__, [package_of(kind.__module__)])
