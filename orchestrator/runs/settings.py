"""Turns what a user typed into a method and a checked config."""

import dataclasses
import functools
import math
import typing
from collections.abc import Iterable, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal

import numpy as np

from algos import METHODS
from algos.config import Config, OneOf, Range
from algos.learner import Learner
from orchestrator.errors import BadInput, is_number, unknown
from orchestrator.runs.pretrained import register_if_pretrained
from orchestrator.store.defaults import CHANGED

YES_OR_NO = {"true": True, "yes": True, "on": True, "1": True} | {
    "false": False, "no": False, "off": False, "0": False
}  # fmt: skip


def find_method(method: object) -> type[Learner]:
    if isinstance(method, str):
        if method.lower() not in METHODS:
            raise unknown("method", method, METHODS)
        return METHODS[method.lower()]
    if not (isinstance(method, type) and issubclass(method, Learner)):
        raise BadInput(f"A method is a name or a subclass of Learner, not {method!r}.")
    if METHODS.get(method.__name__, method) is not method:
        raise BadInput(f"{method.__name__} is a built-in method. Give your class another name.")
    config = getattr(method, "Config", None)
    if not (isinstance(config, type) and issubclass(config, Config)):
        raise BadInput(f"{method.__name__}.Config must be a subclass of algos.config.Config.")
    try:
        config()
    except TypeError as error:
        raise BadInput(
            f"Every field of {method.__name__}.Config needs a default: {error}."
        ) from None
    return method


def method_name(method: type[Learner]) -> str:
    return next((name for name, known in METHODS.items() if known is method), method.__name__)


def renamed(method: type[Learner], name: str) -> type[Learner]:
    """The same method under another name, and so with runs of its own."""
    return type(name, (method,), {"__module__": method.__module__, "__defined_as__": method})


def as_defined(method: type[Learner]) -> type[Learner]:
    return vars(method).get("__defined_as__", method)


def first_defaults(method: type[Learner]) -> dict[str, Any]:
    """What IDs are hashed against, and what a field was for a record that lacks it."""
    defaults = dataclasses.asdict(method.Config())
    for name in defaults:
        owner = next((base for base in method.Config.__mro__ if name in vars(base)), object)
        if owner.__module__.startswith("algos.") and name in CHANGED.get(owner.__name__, ()):
            defaults[name] = CHANGED[owner.__name__][name].first
    return defaults


def make_config(method: type[Learner], values: Mapping[str, Any]) -> Config:
    checked = {name: check_value(method, name, value) for name, value in values.items()}
    register_if_pretrained(checked.get("backbone", method.Config.backbone))
    try:
        return method.Config(**checked)
    except (TypeError, ValueError) as error:
        raise BadInput(f"These {method_name(method)} settings do not work: {error}.") from None


def check_value(method: type[Learner], name: str, value: Any) -> Any:
    """The value in its field's own type, so that 1, 1.0 and "1" are one setting."""
    check_name(method, name)
    value = value.item() if isinstance(value, np.generic) else value
    if name == "backbone" and isinstance(value, str):
        register_if_pretrained(value)
    return _convert(name, _field_types(method)[name], value)


def check_name(method: type[Learner], name: str) -> None:
    if name not in _field_types(method):
        raise unknown(f"{method_name(method)} setting", name, _field_types(method))


def _field_types(method: type[Learner]) -> dict[str, Any]:
    config: type = method.Config
    return _annotations(config)


@functools.cache
def _annotations(config: type) -> dict[str, Any]:
    hints = typing.get_type_hints(config, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(config)}


def _convert(name: str, kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, UnionType) and len(arguments) == 2 and NoneType in arguments:
        if str(value).lower() in ("none", "null"):
            return None
        return _convert(name, next(some for some in arguments if some is not NoneType), value)
    if origin is Annotated:
        value = _convert(name, arguments[0], value)
        for bounds in arguments[1:]:
            if isinstance(bounds, Range) and value not in bounds:
                raise BadInput(f"{name} must be {bounds}, not {value!r}.")
            if isinstance(bounds, OneOf):
                value = _choose(name, bounds.names, value)
        return value
    if origin is Literal:
        return _choose(name, arguments, value)
    if origin is tuple and arguments[1:] == (...,):
        parts = value.strip("[]() ,").split(",") if isinstance(value, str) else value
        parts = parts if isinstance(parts, list | tuple) else [parts]
        return tuple(_convert(name, arguments[0], part) for part in parts if part != "")
    if kind is bool:
        if str(value).lower() not in YES_OR_NO:
            raise BadInput(f"{name} must be true or false, not {value!r}.")
        return YES_OR_NO[str(value).lower()]
    if kind in (int, float):
        return _number(name, kind, value)
    if kind is str and isinstance(value, str):
        return value
    raise BadInput(f"{name} cannot be {value!r}: settings are numbers, text, true or false.")


def _choose(name: str, choices: Iterable[Any], value: Any) -> Any:
    if isinstance(value, str) and value in choices:
        return value
    spelt = {str(choice).lower(): choice for choice in choices}
    if str(value).lower() not in spelt:
        raise unknown(name, value, map(str, spelt.values()))
    return spelt[str(value).lower()]


def _number(name: str, kind: type, value: Any) -> float:
    try:
        number = float(value) if isinstance(value, str) or is_number(value) else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise BadInput(f"{name} must be a {'whole ' * (kind is int)}number, not {value!r}.")
    return kind(number)
