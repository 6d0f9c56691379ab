"""A hash of any live value, the same in every process that holds an equal one."""

import dis
import enum
import functools
import hashlib
import logging
import os
import random
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np
import torch

from algos import METHODS
from algos.parts.backbones import BACKBONES
from orchestrator.runs.checkpoint import state_sha256
from orchestrator.runs.code.imports import is_importable, is_users, package_of
from orchestrator.runs.code.slots import Missing, is_in_its_module, members
from orchestrator.runs.code.syntax import hash_function

DEVICE = re.compile(r"cpu|mps|cuda(:\d+)?")
PLAIN = (type(None), bool, int, float, complex, bytes)
# What these hold belongs to the process, and not to the code that imports them.
SHARED = {
    id(METHODS): "methods",
    id(BACKBONES): "backbones",
    id(os.environ): "environ",
    id(sys.argv): "argv",
    id(vars(random)["_inst"]): "random",
    id(vars(np.random.mtrand)["_rand"]): "numpy.random",
}


class Digest:
    """Opens the user's functions, classes and objects, and knows other code by its name.

    A hash for the record outlasts an upgrade of Python, a move to another folder and a change of
    the module's name. An `exact` one is for comparing with another process of this launch.
    """

    def __init__(self, packages: Collection[str] = (), exact: bool = False) -> None:
        self.packages, self.exact = packages, exact
        self.functions: dict[FunctionType, None] = {}
        """The user's that were met. Their globals are no part of a hash."""
        self.classes: dict[type, None] = {}
        """The user's importable ones, whose members are no part of an exact hash."""
        self.modules: dict[ModuleType, None] = {}
        """The user's that were met as values."""
        self.algos: set[str] = set()
        """The modules of `algos` that something was taken from."""
        self._known: dict[int, tuple[object, str]] = {}
        self._folder: PurePath | None = None
        self._handles = 0

    def __call__(self, value: object, file: str | None = None) -> str:
        """`file` is where the value was found."""
        self._known = {}
        self._folder = PurePath(file).parent if file and not self.exact else None
        return _hash(self._of(value))

    def is_foreign(self, value: object) -> bool:
        """Whether this is a function or class that the user did not write."""
        if not isinstance(value, type | FunctionType | BuiltinFunctionType):
            return False
        return value not in self.functions and not self._is_from_user(value)

    def _of(self, value: Any) -> str:
        if type(value) in PLAIN:
            return repr(value)
        if type(value) is str:
            return self._text(value)
        if id(value) in SHARED:
            return SHARED[id(value)]
        # Torch wraps an optimiser's step when the class is first used.
        if type(value) is FunctionType and vars(value).get("hooked"):
            value = vars(value).get("__wrapped__", value)
        if id(value) not in self._known:
            self._known[id(value)] = value, "itself"  # Kept, so that its id stays its own.
            self._known[id(value)] = value, _hash(self._parts(value))
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> object:
        kind = type(value)
        if kind in (list, tuple):
            return kind.__name__, [self._of(item) for item in value]
        if issubclass(kind, set | frozenset):
            return "set", sorted(map(self._of, value))
        if kind is dict:
            return "dict", sorted((self._of(key), self._of(item)) for key, item in value.items())
        if issubclass(kind, ModuleType):
            return self._module(value)
        if issubclass(kind, type):
            return self._class(value)
        if kind is FunctionType:
            return self._function(value)
        if kind is torch.device or issubclass(kind, logging.Logger) or kind.__module__ == "typing":
            return "no result depends on it"
        try:
            return self._object(value)
        except Exception:  # A file, a lock or the like; `__reduce_ex__` may raise anything.
            self._handles += 1
            return "handle"

    def _text(self, text: str) -> str:
        if DEVICE.fullmatch(text):  # Each machine has its own, and the record names it.
            return "device"
        if self._folder and os.path.isabs(text):
            path = PurePath(text)
            if path.is_relative_to(self._folder) or self._folder.is_relative_to(path):
                text = os.path.relpath(text, self._folder)
        return repr(text)

    def _module(self, module: ModuleType) -> str:
        if is_users(vars(module), self.packages):
            self.modules[module] = None
            return module.__name__
        return self._name(module.__name__, module.__name__.rpartition(".")[2])

    def _class(self, kind: type) -> object:
        home = sys.modules.get(kind.__module__)
        if not self._is_from_user(kind):
            return self._name(kind.__module__, kind.__qualname__)
        bases = self._of(kind.__bases__)
        if self.exact and is_importable(home) and is_in_its_module(kind):
            self.classes[kind] = None
            return kind.__module__, kind.__qualname__, bases
        return kind.__name__, bases, self._of(members(kind))

    def _function(self, function: FunctionType) -> object:
        code, home = function.__code__, function.__globals__.get("__name__")
        cells = [_content(cell) for cell in function.__closure__ or ()]
        if is_users(function.__globals__, self.packages):
            self.functions[function] = None
        elif hasattr(function, "__wrapped__"):  # A library's decorator.
            return self._of(function.__wrapped__)
        elif not (self.exact and package_of(home) == "algos"):
            return self._name(home, code.co_name), self._of(cells)
        source = None if self.exact else hash_function(code.co_filename, code)
        state = [cells, function.__defaults__, function.__kwdefaults__, vars(function)]
        return self.exact and home, source or _bytecode(code), self._of(state)

    def _object(self, value: Any) -> object:
        if isinstance(value, torch.Tensor):
            return state_sha256({"": value.detach().to_dense()})
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, PurePath):
            return self._text(str(value))
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, enum.Enum):
            return value.name, self._of(value.value)
        if isinstance(value, property):
            return self._of([value.fget, value.fset])
        if isinstance(value, MethodType):
            return self._of([value.__func__, value.__self__])
        if isinstance(value, functools.partial | functools.partialmethod):
            return self._of([value.func, value.args, value.keywords])
        if isinstance(value, functools.cached_property):
            return self._of(value.func)
        if isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
            return type(value).__name__, self._of(value.__wrapped__)
        if isinstance(value, MappingProxyType):
            return self._of(dict(value))
        return self._pickled(value)

    def _pickled(self, value: Any) -> object:
        handles, kind = self._handles, self._of(type(value))
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return reduced
        parts = self._of(
            [list(one) if isinstance(one, Iterator) else _in_use(one) for one in reduced]
        )
        # A library's object around a handle is a writer or a progress bar, full of times.
        return kind if self._handles > handles and not self._is_from_user(type(value)) else parts

    def _is_from_user(self, definition: Any) -> bool:
        home = sys.modules.get(name := definition.__module__)
        return is_users(vars(home) if home else {"__name__": name}, self.packages)

    def _name(self, module: str | None, name: str) -> str:
        if module and package_of(module) == "algos":
            self.algos.add(module)
        return f"{package_of(module).lstrip('_')} {name}"


@functools.cache
def _bytecode(code: CodeType) -> str:
    def argument(step: dis.Instruction) -> object:
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        return _bytecode(value) if isinstance(value, CodeType) else value

    steps = [(step.opname, argument(step)) for step in dis.get_instructions(code)]
    return _hash([code.co_varnames, code.co_argcount, steps])


def _in_use(state: object) -> object:
    """Without empty private fields, which libraries add from version to version."""
    if type(state) is not dict:
        return state
    return {
        name: value
        for name, value in state.items()
        if not (str(name).startswith("_") and isinstance(value, dict | set | None) and not value)
    }


def _content(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return Missing


def _hash(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:16]
