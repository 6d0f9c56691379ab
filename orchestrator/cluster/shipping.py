"""A snapshot of the code for the workers. They need no checkout, and later edits miss them."""

import copyreg
import importlib
import shutil
import sys
from collections.abc import Collection
from pathlib import Path
from types import ModuleType

from ray import cloudpickle

from algos.parts.backbones import own_backbones
from orchestrator.cluster.parcel import reach_of
from orchestrator.runs.code.imports import follow_imports, is_importable, is_users


def send_by_value(space_module: ModuleType | None) -> None:
    """Workers get what the space file defines without running the file."""
    if space_module:
        cloudpickle.register_pickle_by_value(space_module)
    # A function that mentions `torch` and `classes` drags torch.classes along, and cloudpickle
    # fails on such modules, which have a type of their own.
    names = {id(module): name for name, module in list(sys.modules.items())}
    for kind in set(map(type, list(sys.modules.values()))) - {ModuleType}:
        if issubclass(kind, ModuleType):
            copyreg.pickle(
                kind, lambda one: (importlib.import_module, (names.get(id(one)) or one.__name__,))
            )


def stage_code(
    methods: Collection[type], space_module: ModuleType | None, folder: Path
) -> list[str]:
    """Copy our packages and the user's modules that the space needs; returns their paths."""
    for package in ("algos", "orchestrator"):
        source = Path(sys.modules[package].__path__[0])
        shutil.copytree(source, folder / source.name)
    for module in _needed(methods, space_module) if methods else []:
        # Only what is imported: a user's package may lie in one folder with data and results.
        file = getattr(module, "__file__", None)
        if file:
            *parents, name = module.__name__.split(".") + ["__init__"] * hasattr(module, "__path__")
            target = folder.joinpath(*parents)
            target.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target / (name + "".join(Path(file).suffixes)))
    return sorted(str(path) for path in folder.iterdir())


def _needed(methods: Collection[type], space_module: ModuleType | None) -> list[ModuleType]:
    """Import statements do not show a module that came through `importlib`, but its use does."""
    reach = reach_of(methods, own_backbones())
    names = {one.__module__ for one in (*reach.digest.classes, *reach.digest.functions)}
    used = [*reach.digest.modules, *filter(None, map(sys.modules.get, names))]
    start = [one for one in used if is_importable(one) and is_users(vars(one), ())]
    found = follow_imports([*filter(None, [space_module]), *start], set(), with_parents=True)
    return [module for module in found if module is not space_module]
