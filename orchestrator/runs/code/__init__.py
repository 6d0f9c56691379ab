"""Which code a run depends on, and hashes of it that ignore comments and layout."""

import importlib
import sys
from collections.abc import Collection, Mapping
from types import ModuleType
from typing import Any

from algos.parts.backbones import BACKBONES
from orchestrator.runs.checkpoint import state_sha256
from orchestrator.runs.code.imports import follow_imports, imported, is_importable, package_of
from orchestrator.runs.code.patches import patched_algos, patched_libraries
from orchestrator.runs.code.syntax import hash_syntax, parse, used_by
from orchestrator.runs.code.values import Reach
from orchestrator.runs.pretrained import Pretrained
from orchestrator.runs.settings import as_defined
from orchestrator.store.record import VALUE, short_hash


def source_hashes(method: type, backbones: Collection[str] = ()) -> dict[str, str]:
    """By module: the method, the engine, and all of `algos` and the user's code that they import.
    By name: the values that the user's code reads, and what it has patched.

    Of the method's own file only what the class refers to counts, so that a space in the same
    file can be edited freely. The same goes for a backbone of the user's. A pretrained one
    counts by its weights.
    """
    hashes = _hashes(method, backbones)
    for name in backbones:
        if isinstance(factory := BACKBONES[name], Pretrained):
            hashes[name] = state_sha256(factory.weights())[:16]
    return dict(sorted(hashes.items()))


def users_hashes(method: type, backbones: Collection[str]) -> dict[str, str]:
    """The part of those that no upgrade changes."""
    hashes = _hashes(method, backbones)
    return {name: value for name, value in hashes.items() if package_of(name) != "algos"}


def definitions(method: type, backbones: Collection[str]) -> dict[str, Any]:
    """The method, under no name, and those of the backbones that the user wrote."""
    own = {name: BACKBONES[name] for name in backbones if _is_written_by_user(name)}
    return {"": as_defined(method)} | own


def _is_written_by_user(backbone: str) -> bool:
    factory = BACKBONES[backbone]
    in_algos = package_of(getattr(factory, "__module__", None)) == "algos"
    built_in = in_algos and getattr(factory, "__name__", None) == backbone
    return not (built_in or isinstance(factory, Pretrained))


def _hashes(method: type, backbones: Collection[str]) -> dict[str, str]:
    roots, hashes = definitions(method, backbones), dict[str, str]()
    for name, definition in roots.items():
        hashes = _source(name, definition, hashes)
    reach = Reach(list(roots.values()))
    # `torch.backends` is set for each run, and is a matter of the hardware.
    libraries = patched_libraries(reach.users_modules())
    reach.add_patches(slot for slot in libraries if "backends" not in str(slot).split("."))
    patches, sizes = patched_algos(), None
    while sizes != (sizes := (len(hashes), len(reach.found))):  # A patch may use more of algos.
        used = {"algos.engine", *reach.digest.algos} - hashes.keys()
        hashes = _whole_modules(list(map(importlib.import_module, used)), {"algos"}) | hashes
        reach.add_patches(slot for slot in patches if slot.module in hashes)
    return hashes | _values(roots, reach)


def _source(name: str, definition: Any, hashes: dict[str, str]) -> dict[str, str]:
    home = sys.modules.get(getattr(definition, "__module__", ""))
    if home is None or not hasattr(definition, "__qualname__"):
        return hashes
    packages = {"algos", package_of(home.__name__)}
    used = used_by(definition.__qualname__.partition(".")[0], parse(home))
    own = {f"{home.__name__}:{name}".rstrip(":"): hash_syntax(*used)}
    return _whole_modules(list(imported(home, used, packages)), packages) | hashes | own


def _whole_modules(start: list[ModuleType], packages: set[str]) -> dict[str, str]:
    return {one.__name__: hash_syntax(*parse(one)) for one in follow_imports(start, packages)}


def _values(roots: Mapping[str, Any], reach: Reach) -> dict[str, str]:
    digests: dict[str, set[str]] = {}
    for (name, root), digest in zip(roots.items(), reach.digests, strict=True):
        home = getattr(root, "__module__", "")
        if name or package_of(home) != "algos":
            digests.setdefault(f"{home}.{name or root.__name__}", set()).add(digest)
    for slot, value, digest, _ in reach.found:
        # What an import statement binds is told by the source, and may move in an upgrade.
        is_module = isinstance(value, ModuleType) and is_importable(value)
        by_name = reach.digest.is_foreign(value) and value.__name__ == slot.path[-1]
        if slot in reach.patches or not (is_module or by_name):
            digests.setdefault(str(slot), set()).add(digest)
    return {VALUE + name: short_hash(sorted(found)) for name, found in digests.items()}
