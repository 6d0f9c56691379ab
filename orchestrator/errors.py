"""Failures that the user gets as one message, and checks that raise them."""

import difflib
import numbers
from collections.abc import Iterable


class BadInput(Exception):
    """The command cannot work as given. Exit status 2."""


class InUse(BadInput):
    """Another process holds the folder."""


class Unfinished(Exception):
    """The work stopped, and repeating the command continues it. Exit status 1."""


class StorageError(Unfinished):
    """A file could not be read or written. No trial is to blame."""


class Superseded(Unfinished):
    """A later launch owns the folder."""


def unknown(kind: str, name: object, known: Iterable[str]) -> BadInput:
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return BadInput(f"Unknown {kind} {name!r}. {hint}The choices are: {', '.join(choices)}.")


def whole_number(name: str, value: object, low: int, high: int) -> int:
    if is_number(value) and isinstance(value, numbers.Integral) and low <= int(value) <= high:
        return int(value)
    raise BadInput(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
