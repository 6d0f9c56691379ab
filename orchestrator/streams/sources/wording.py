"""How the readers ask, and how they name many things in one line."""

import shlex
from collections.abc import Iterable, Mapping

from orchestrator.errors import BadInput

NAMED, OFFERED = 6, 20


class Ambiguous(BadInput):
    """The data has several readings."""

    def __init__(self, doubt: str, readings: Mapping[str, str] | None = None) -> None:
        lines = [f"\n  {given}   {meaning}" for given, meaning in (readings or {}).items()]
        options = " or ".join(dict.fromkeys(line.split()[0] for line in lines))
        super().__init__(
            doubt + f" Choose with {options}:" * bool(lines) + "".join(lines[:OFFERED])
        )


def option(name: str, *values: object) -> str:
    return f"--{name} {shlex.quote(','.join(map(str, values)))}"


def some(names: Iterable[object]) -> str:
    distinct = list(dict.fromkeys(map(str, names)))
    more = len(distinct) - NAMED
    return ", ".join(distinct[:NAMED]) + f" and {more:,} more" * (more > 0)
