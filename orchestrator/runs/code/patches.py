"""What the user's code has changed in `algos` and in the libraries."""

import ast
import functools
import importlib
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import torch

from orchestrator.runs.code.digest import SHARED, Digest
from orchestrator.runs.code.imports import LIBRARIES, is_users, package_of
from orchestrator.runs.code.slots import DEFAULT_DTYPE, Slot, members
from orchestrator.runs.code.syntax import parse

# Searched for the user's functions and classes, however they were put there.
WATCHED = ("torch.nn", "torch.nn.functional", "torch.nn.init", "torch.nn.utils", "torch.optim")


def patched_algos() -> list[Slot]:
    """Where `algos` differs from a fresh import of it."""
    digest, names = Digest(exact=True), tuple(sorted(_loaded_algos()))
    fresh = _fresh_digests(names)
    return [
        slot
        for name in names
        for slot, value in _contents(sys.modules[name])
        if id(value) not in SHARED and digest(value) != fresh.get(slot)
    ]


def patched_libraries(users: Iterable[ModuleType]) -> list[Slot]:
    """What these modules assign to as they load, and the user's code in torch's usual places."""
    slots = [slot for module in users for slot in _assigned(parse(module), vars(module))]
    for name in WATCHED:
        slots += [slot for slot, value in _contents(sys.modules[name]) if _is_users_code(value)]
    if torch.get_default_dtype() != torch.float32:
        slots.append(DEFAULT_DTYPE)
    return list(dict.fromkeys(slots))


def _loaded_algos() -> dict[str, ModuleType]:
    return {name: one for name, one in list(sys.modules.items()) if package_of(name) == "algos"}


@functools.cache
def _fresh_digests(names: tuple[str, ...]) -> dict[Slot, str]:
    live = _loaded_algos()
    try:
        for name in live:
            del sys.modules[name]
        modules, digest = [importlib.import_module(name) for name in names], Digest(exact=True)
        return {slot: digest(value) for one in modules for slot, value in _contents(one)}
    finally:
        for name in _loaded_algos():
            del sys.modules[name]
        sys.modules.update(live)


def _contents(module: ModuleType) -> Iterator[tuple[Slot, Any]]:
    """The module's globals and the members of its classes. Private data is a cache."""
    for name, value in list(vars(module).items()):
        if name.startswith("__") or (name.startswith("_") and not callable(value)):
            continue
        yield Slot(module.__name__, (name,)), value
        if isinstance(value, type) and f"{value.__module__}.".startswith(f"{module.__name__}."):
            for member, content in members(value).items():
                yield _member(value, member), content


def _member(kind: type, name: str) -> Slot:
    return Slot(kind.__module__, (*kind.__qualname__.split("."), name))


def _is_users_code(value: object) -> bool:
    if isinstance(value, type):
        home = sys.modules.get(value.__module__)
        return home is not None and is_users(vars(home), ())
    if not isinstance(value, FunctionType):
        return False
    generated = package_of(value.__globals__.get("__name__")).startswith("namedtuple_")
    return is_users(value.__globals__, ()) and not generated


def _assigned(nodes: Iterable[ast.AST], names: dict[str, Any]) -> Iterator[Slot]:
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            first, *path = ast.unparse(node).split(".")
            owner = names.get(first)
            if not all(map(str.isidentifier, path)):
                continue
            if isinstance(owner, ModuleType) and package_of(owner.__name__) in LIBRARIES:
                yield Slot(owner.__name__, tuple(path))
            elif isinstance(owner, type) and package_of(owner.__module__) in LIBRARIES:
                yield Slot(owner.__module__, (*owner.__qualname__.split("."), *path))
        elif not isinstance(node, ast.FunctionDef | ast.Lambda):
            yield from _assigned(ast.iter_child_nodes(node), names)
