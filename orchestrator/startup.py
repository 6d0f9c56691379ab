"""Keeps Python's cycle collector from walking torch and Ray again and again as they load."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def heavy_imports() -> Iterator[None]:
    """They make a million objects and no garbage, and take a quarter less time this way."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # All then count as old, without being looked at.
            gc.freeze()
            gc.unfreeze()
        if was_on:
            gc.enable()
