"""Users' additions to a table of named things."""

import sys
from collections.abc import Collection
from types import ModuleType
from typing import Any

_homes: dict[tuple[str, str], ModuleType | None] = {}


def register(kind: str, table: dict[str, Any], built_in: Collection[str], thing: Any) -> None:
    """A file or a notebook's cell that runs again may replace its own. Nothing else may."""
    name = thing.__name__
    if name.lower() in built_in:
        raise ValueError(f"{name} is a built-in {kind}; give yours another name")
    home = _homes.get((kind, name))
    still_loaded = home and home.__name__ != "__main__" and sys.modules.get(home.__name__) is home
    if still_loaded and table.get(name, thing) is not thing:
        raise ValueError(f"two {kind}s are called {name}; give one another __name__")
    table[name], _homes[kind, name] = thing, sys.modules.get(thing.__module__)
