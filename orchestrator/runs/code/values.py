"""The live values that a run depends on, which the source does not show."""

import dis
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from orchestrator.runs.code.digest import Digest
from orchestrator.runs.code.imports import follow_imports, is_followed, is_importable, package_of
from orchestrator.runs.code.slots import Slot, members
from orchestrator.user_code import MODULE_NAME, changed_variables

DEFAULTS = ("__defaults__", "__kwdefaults__")


class Found(NamedTuple):
    slot: Slot
    value: Any
    digest: str
    imported: bool
    """Whether another process would get its own by importing. If not, it travels by value."""


class Reach:
    """All that the user's methods and backbones, and any patches, read at any depth."""

    def __init__(self, definitions: Sequence[Any], exact: bool = False) -> None:
        homes = [sys.modules.get(getattr(one, "__module__", "")) for one in definitions]
        self._homes = [one for one in homes if one and package_of(one.__name__) != "algos"]
        packages = {package_of(one.__name__) for one in self._homes if is_importable(one)}
        self.digest = Digest(packages - set(sys.stdlib_module_names), exact)
        self.found: list[Found] = []
        self.patches: set[Slot] = set()
        self._seen: set[tuple[int, str]] = set()
        self._read: set[FunctionType] = set()
        self._mentioned: set[str] = set()
        self.digests = [
            self.digest(one, getattr(home, "__file__", None))
            for one, home in zip(definitions, homes, strict=True)
        ]
        """Of the definitions themselves, with their closures and members."""
        self._follow()

    def add_patches(self, slots: Iterable[Slot]) -> None:
        for slot in slots:
            with suppress(AttributeError, ImportError, RuntimeError):  # Never assigned after all.
                if slot not in self.patches:
                    value = slot.get()
                    # A function of `algos` is known by name alone, but its defaults may be new.
                    defaults = [getattr(value, name, None) for name in DEFAULTS]
                    digest = self.digest(value if self.digest.exact else [value, *defaults])
                    self.found.append(Found(slot, value, digest, imported=True))
                    self.patches.add(slot)
        self._follow()

    def users_modules(self) -> list[ModuleType]:
        """Those that may have patched something: all that the space and the definitions import."""
        start = [*self._homes, *filter(None, [sys.modules.get(MODULE_NAME)])]
        return follow_imports(start, set())

    def _follow(self) -> None:
        digest = self.digest
        while True:
            before = len(self.found), len(self._read), len(digest.modules)
            for function in [one for one in digest.functions if one not in self._read]:
                self._read_function(function)
            # Which attribute is taken from which module is not known, so any mention counts.
            for module in list(digest.modules):
                for name in sorted(self._mentioned & vars(module).keys()):
                    self._add_global(vars(module), name)
            for kind in list(digest.classes):
                for name, value in members(kind).items():
                    slot = Slot(kind.__module__, (*kind.__qualname__.split("."), name))
                    self._add(kind, slot, value, imported=True)
            for name in sorted(self._mentioned & changed_variables()):
                self._add(os.environ, Slot("os", ("environ", name)), os.environ[name], True)
            if before == (len(self.found), len(self._read), len(digest.modules)):
                return

    def _read_function(self, function: FunctionType) -> None:
        self._read.add(function)
        for code in _nested(function.__code__):
            self._mentioned |= {*code.co_names, *(c for c in code.co_consts if isinstance(c, str))}
            steps = [one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"]
            for index, step in enumerate(steps):
                if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                    self._add_global(function.__globals__, step.argval)
                elif step.opname == "IMPORT_NAME":
                    level, names = (one.argval for one in steps[index - 2 : index])
                    self._import("." * level + step.argval, names, function.__globals__)

    def _import(self, relative: str, names: Sequence[str] | None, home: dict[str, Any]) -> None:
        with suppress(ImportError):  # The function may well expect that.
            name = importlib.util.resolve_name(relative, home.get("__package__"))
            if is_followed(name, {"algos", *self.digest.packages}):
                self.digest([__import__(name, fromlist=names or ()), sys.modules[name]])

    def _add_global(self, namespace: dict[str, Any], name: str) -> None:
        if name in namespace and not name.startswith("__"):
            module = sys.modules.get(home := namespace.get("__name__", "__main__"))
            imported = is_importable(module) and vars(module) is namespace
            file = namespace.get("__file__")
            self._add(namespace, Slot(home, (name,)), namespace[name], imported, file)

    def _add(
        self, owner: object, slot: Slot, value: Any, imported: bool, file: str | None = None
    ) -> None:
        if (key := (id(owner), slot.path[-1])) not in self._seen:
            self._seen.add(key)
            self.found.append(Found(slot, value, self.digest(value, file), imported))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
