"""Whose a module is, and what it imports."""

import ast
import functools
import importlib
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from orchestrator.runs.code.syntax import parse

LIBRARIES = ("torch", "torchvision", "timm", "numpy")
"""What methods compute with. Never the user's, even when built from source."""


def package_of(name: str | None) -> str:
    return (name or "").partition(".")[0]


def is_users(namespace: Mapping[str, Any], packages: Collection[str]) -> bool:
    """Of a module's globals. `packages` are the user's even if they are installed."""
    top, file = package_of(namespace.get("__name__")), namespace.get("__file__")
    if top in ("algos", "orchestrator", *LIBRARIES):
        return False
    if top in packages or top == "__main__":
        return True
    if place := file or next(iter(namespace.get("__path__", ())), None):
        return not _is_installed(place)
    return top not in sys.stdlib_module_names and namespace.get("__spec__") is None


def is_importable(module: ModuleType | None) -> bool:
    """Not so a space file, a script or a notebook."""
    return getattr(module, "__spec__", None) is not None and module is not sys.modules["__main__"]


def follow_imports(
    start: Iterable[ModuleType], packages: set[str], with_parents: bool = False
) -> list[ModuleType]:
    """These modules and what they import, at any depth, from `packages` or the user's files."""
    found, waiting = {}, list(start)
    while waiting:
        module = waiting.pop()
        if module.__name__ not in found:
            found[module.__name__] = module
            waiting += imported(module, parse(module), packages)
            if with_parents and (parent := module.__name__.rpartition(".")[0]):
                waiting.append(sys.modules[parent])
    return list(found.values())


def imported(
    module: ModuleType, statements: list[ast.stmt], packages: set[str]
) -> Iterator[ModuleType]:
    for node in (node for statement in statements for node in _imports_in(statement)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names if is_followed(alias.name, packages)]
            yield from map(importlib.import_module, names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            name = importlib.util.resolve_name(relative, module.__package__)
            if is_followed(name, packages):
                parent = __import__(name, fromlist=[alias.name for alias in node.names])
                for alias in node.names:
                    member = getattr(parent, alias.name, None)
                    yield member if inspect.ismodule(member) else parent


@functools.lru_cache(maxsize=4096)
def _imports_in(statement: ast.stmt) -> list[ast.AST]:
    return [node for node in ast.walk(statement) if isinstance(node, ast.Import | ast.ImportFrom)]


def is_followed(name: str, packages: set[str]) -> bool:
    top = package_of(name)
    if top in packages:
        return True
    if top in ("algos", "orchestrator", "__main__") or top in sys.stdlib_module_names:
        return False
    spec = sys.modules[top].__spec__ if sys.modules.get(top) else importlib.util.find_spec(top)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return any(place and not _is_installed(place) for place in places)


@functools.cache
def _is_installed(place: str) -> bool:
    path = Path(place)
    in_standard_library = path.is_relative_to(sysconfig.get_path("stdlib"))
    return in_standard_library or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
