"""A source that Python holds, in a form that can be compared and used as a key."""

from typing import Any

FORMS = (
    "(images, labels), a DataFrame, a Dataset with a length, or a dict of those by split, "
    'such as {"train": ..., "test": ...}'
)
MOST_PARTS = 8
"""A longer tuple or list is data, not a grouping of it."""


class InMemory:
    """Equal to another that holds the very same objects.

    Nothing is copied or remembered, since the data may change in place. `Drafter.key` reads it.
    """

    def __init__(self, data: Any) -> None:
        self.data = data

    @property
    def name(self) -> str:
        first = next((part for _, part in _parts(self.data)), None)
        is_array = hasattr(first, "dtype") or isinstance(first, list | tuple)
        return "arrays" if is_array else type(first).__name__.lower()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InMemory) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(InMemory)

    def __repr__(self) -> str:
        return f"<{self.name} in memory>"

    def _identity(self) -> dict[str, int]:
        return {place: id(part) for place, part in _parts(self.data)}


def _parts(data: Any, place: str = "") -> list[tuple[str, Any]]:
    if isinstance(data, tuple | list) and len(data) <= MOST_PARTS:
        data = dict(enumerate(data))
    if not isinstance(data, dict):
        return [(place, data)]
    return [part for key, value in data.items() for part in _parts(value, f"{place}/{key}")]


def is_indexed(data: object) -> bool:
    return (
        hasattr(data, "__len__")
        and hasattr(data, "__getitem__")
        and not isinstance(data, str | bytes)
    )
