"""Takes the driver's live code to a worker: what the space file has set, as well as its classes."""

import copy
import importlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any, Generic, TypeVar

from ray import cloudpickle

from algos import METHODS
from algos.parts.backbones import BACKBONES
from orchestrator.errors import BadInput
from orchestrator.runs.code import definitions
from orchestrator.runs.code.digest import Digest
from orchestrator.runs.code.patches import patched_algos, patched_libraries
from orchestrator.runs.code.slots import SWITCHES, Slot
from orchestrator.runs.code.values import Reach
from orchestrator.user_code import explain

T = TypeVar("T")


def reach_of(methods: Collection[type], backbones: Collection[str]) -> Reach:
    roots = [one for method in methods for one in definitions(method, backbones).values()]
    reach = Reach(roots, exact=True)
    reach.add_patches([*patched_algos(), *patched_libraries(reach.users_modules()), *SWITCHES])
    return reach


@dataclass(frozen=True)
class Parcel(Generic[T]):
    """A worker imports the modules afresh, then takes the driver's value wherever its own differs.

    A value that cannot be pickled is no obstacle as long as importing gives the same.
    """

    content: bytes
    digests: Mapping[Slot, str]
    values: Mapping[Slot, bytes | str]
    """Pickled, or why that failed."""
    packages: Collection[str]

    @classmethod
    def pack(cls, content: T, methods: Collection[type], backbones: Collection[str]) -> "Parcel[T]":
        reach = reach_of(methods, backbones)
        found = [one for one in reach.found if one.imported]
        registered = {name: one for name, one in METHODS.items() if one in methods}
        pickled = _pickle((content, registered, {name: BACKBONES[name] for name in backbones}))
        if isinstance(pickled, str):
            copied = (one for one in reach.found if not one.imported)
            names = [str(one.slot) for one in copied if isinstance(_pickle(one.value), str)]
            raise _cannot_send(names[-1] if names else "the method or its backbone", pickled)
        return cls(
            pickled,
            {one.slot: one.digest for one in found},
            {one.slot: _pickle(_by_value(one.value)) for one in found},
            reach.digest.packages,
        )

    def open(self) -> T:
        """Once in a process, before it trains."""
        try:
            for slot in self.digests:  # All first, as one module may patch another.
                importlib.import_module(slot.module)
            self._restore()
            content, methods, backbones = cloudpickle.loads(self.content)
        except BadInput:
            raise
        except (Exception, SystemExit) as error:
            raise BadInput(f"A worker cannot load your code: {explain(error)}") from None
        METHODS.update(methods)
        BACKBONES.update(backbones)
        if differing := self._differing():
            raise _cannot_send(str(differing[0]), "its copy is not the same")
        return content

    def _differing(self) -> list[Slot]:
        digest = Digest(self.packages, exact=True)
        return [slot for slot, wanted in self.digests.items() if digest(slot.get()) != wanted]

    def _restore(self) -> None:
        loaded = {}
        for slot in self._differing():
            if isinstance(value := self.values[slot], str):
                raise _cannot_send(str(slot), value)
            loaded[slot] = cloudpickle.loads(value)
        for slot, value in loaded.items():
            slot.set(value)


def _by_value(value: Any) -> Any:
    """Sent by name, a function that `wraps` another would arrive as that one, and one with new
    defaults would arrive without them."""
    if isinstance(value, staticmethod | classmethod):
        return type(value)(_by_value(value.__func__))
    if not isinstance(value, FunctionType):
        return value
    twin = FunctionType(
        value.__code__, value.__globals__, value.__name__, value.__defaults__, value.__closure__
    )
    twin.__kwdefaults__, twin.__dict__ = value.__kwdefaults__, copy.copy(vars(value))
    stands_in = value.__module__ != value.__globals__.get("__name__")
    return twin if stands_in or value.__defaults__ or value.__kwdefaults__ or vars(value) else value


def _pickle(value: object) -> bytes | str:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:  # An object's own `__reduce__` may raise anything.
        return explain(error)


def _cannot_send(what: str, cause: str) -> BadInput:
    return BadInput(
        f"Workers cannot be given {what} as it is here: {cause}. Set it in a module beside the "
        "space file that your method imports, or in the method's __init__."
    )
