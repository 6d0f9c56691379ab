"""The defaults that have changed. An ID hashes what departs from each field's first default.

To change a default, add it here. A new field needs an entry if its default is not how runs
behaved without it. Reports read this too, so it imports no torch.
"""

from typing import Any, NamedTuple


class Change(NamedTuple):
    first: Any
    today: Any


CHANGED: dict[str, dict[str, Change]] = {}
"""By the config class of `algos` that declares the default."""

CONFIGS: dict[str, tuple[str, ...]] = {}
"""Those classes for each built-in method, bases first."""


def changes(method: str) -> dict[str, Change]:
    return {
        name: change
        for config in CONFIGS.get(method, ())
        for name, change in CHANGED[config].items()
    }
