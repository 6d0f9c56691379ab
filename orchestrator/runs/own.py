"""Users' own methods and backbones: their names, and finding them again outside a sweep.

A record names them, but no file: opening a run must never choose code to execute.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from algos import METHODS
from algos.learner import Learner
from algos.parts.backbones import BACKBONES
from orchestrator.errors import BadInput
from orchestrator.runs.backbones import check_backbones, input_size_of
from orchestrator.runs.code import users_hashes
from orchestrator.runs.pretrained import register_if_pretrained
from orchestrator.runs.settings import as_defined, find_method, method_name, renamed
from orchestrator.store.record import VALUE, Record, list_changes
from orchestrator.user_code import run_file

Code = str | os.PathLike[str] | type[Learner] | None
"""A file to run, or a method that this process has defined."""


def name_parts(listed: Iterable[object]) -> dict[str, type[Learner]]:
    """Mine, Mine-2 and so on. Another class of a name that is taken gets its part's name."""
    parts: dict[str, type[Learner]] = {}
    named: dict[type, type[Learner]] = {}
    for method in map(find_method, listed):
        part, number = (name := method_name(method)), 1
        while part.lower() in map(str.lower, parts):
            part = f"{name}-{(number := number + 1)}"
        if method not in named:
            taken = name in map(method_name, named.values())
            named[method] = renamed(method, part) if taken else method
        parts[part] = named[method]
    return parts


def load_method(name: str, code: Code) -> type[Learner]:
    """Running the file also registers its backbones."""
    return _choose(name, _run(code))


def own_methods(code: Code) -> dict[str, type[Learner]]:
    """Those that the file defines, or that its space lists."""
    if (module := _run(code)) is None:
        return {}
    defined = {name: one for name, one in vars(module).items() if _is_method(one)}
    found = {name: one for name, one in defined.items() if one.__module__ == module.__name__}
    return found | {method_name(method): method for method in _listed(module)}


def recorded_method(name: str, config: Mapping[str, Any], code: Code) -> type[Learner]:
    return _choose(name, _run_for(name, config["backbone"], code))


def trained_method(record: Record, code: Code, accept_changed_code: bool) -> type[Learner]:
    """The method of a finished run, if the user's code is what it was trained with."""
    module = _run_for(record.method, record.config["backbone"], code)
    for method in _namesakes(record.method, module):  # The space may list them in a new order.
        if not _edits(record, method):
            return find_method(method)
    method = _choose(record.method, module)
    if (edits := _edits(record, method)) and not accept_changed_code:
        raise BadInput(
            f"This run was trained with other code: {edits}. Pass the code that it was trained "
            "with as --code, or add --accept-changed-code if the difference changes no prediction."
        )
    return method


def _edits(record: Record, method: type[Learner]) -> str:
    """Modules go by content: a file has one name as `--code` and another beside a space."""

    def content(name: str, digest: str) -> tuple[str, str]:
        return name.rpartition(".")[2] if name.startswith(VALUE) else "", digest

    def unmatched(these: Mapping[str, str], those: Mapping[str, str]) -> list[str]:
        known = {content(*entry) for entry in those.items()}
        return [name for name, digest in these.items() if content(name, digest) not in known]

    backbone = record.config["backbone"]
    if not record.pretrained:  # As before training: a factory may fill a cache that is hashed.
        input_size = input_size_of(find_method(method).Config, record.config)
        check_backbones([backbone], record.stream["image_size"], input_size)
    now = users_hashes(method, [backbone])
    if not record.code_has_values:
        now = {name: digest for name, digest in now.items() if not name.startswith(VALUE)}
    values = {name: digest for name, digest in record.code.items() if name.startswith(VALUE)}
    return list_changes(unmatched(now, record.code) or unmatched(values, now))


def _run(code: Code) -> ModuleType | None:
    if isinstance(code, str | os.PathLike):
        return run_file(Path(code).expanduser().resolve())
    if code is None:
        return None
    method = find_method(code)
    module = ModuleType(method.__module__)
    vars(module).update({"__file__": f"code={method.__name__}", method.__name__: method})
    return module


def _run_for(method: str, backbone: str, code: Code) -> ModuleType | None:
    if code is None and method not in METHODS:
        raise _needs_code(f"The method {method}")
    module = _run(code)
    register_if_pretrained(backbone)
    if backbone not in BACKBONES:
        if not isinstance(code, str | os.PathLike):
            raise _needs_code(f"The backbone {backbone}")
        raise BadInput(f"{code} registers no backbone called {backbone}.")
    return module


def _choose(name: str, module: ModuleType | None) -> type[Learner]:
    """By the name that the file's space gives it, or else by its variable's or its own."""
    if module is None:
        return find_method(name)
    listed = _listed(module)
    variable: Any = module
    for word in name.split("."):
        variable = getattr(variable, word, None)
    for method in listed:
        if method.__name__ == name:
            return method
    if _is_method(variable):
        return find_method(next((one for one in listed if as_defined(one) is variable), variable))
    found = [one for one in _namesakes(name, module) if one.__name__ == name or not listed]
    if len(found) > 1:
        choices = ", ".join(key for key, value in vars(module).items() if _is_in(value, found))
        raise BadInput(f"{module.__file__} has several methods called {name}. Choose: {choices}.")
    if found:
        return find_method(found[0] if found[0].__name__ == name else renamed(found[0], name))
    if name.lower() not in METHODS:
        raise BadInput(f"{module.__file__} neither defines nor imports a method called {name}.")
    return find_method(name)


def _listed(module: ModuleType) -> list[type[Learner]]:
    entries = getattr(getattr(module, "space", None), "entries", [])
    return list(name_parts(method for method, _ in entries).values())


def _namesakes(name: str, module: ModuleType | None) -> list[type[Learner]]:
    found = [*_listed(module), *filter(_is_method, vars(module).values())] if module else []
    names = name, re.sub(r"-\d+$", "", name)
    return [one for one in dict.fromkeys(map(as_defined, found)) if one.__name__ in names]


def _is_method(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Learner)


def _is_in(value: object, methods: Iterable[type]) -> bool:
    return any(value is method for method in methods)


def _needs_code(what: str) -> BadInput:
    return BadInput(f"{what} is not built in. Pass its space file, or its own file, as --code.")
