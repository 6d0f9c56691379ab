"""Pixels of more than 8 bits: how they are read, and the one scale that a data set's get."""

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

FULL_RANGE = (0.0, 65535.0)
DARK = 4096
"""A 16-bit image that stays below this is nearly black in the full range."""
OUTLYING_SHARE = 0.001
STRETCH_LIMIT = 4
DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")

PixelRange = Sequence[float]
"""The values that become black and white."""


class Spread(NamedTuple):
    lowest: float
    low: float
    high: float
    highest: float


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def deep_values(image: Image.Image, reopen: Callable[[], Image.Image]) -> np.ndarray | None:
    """Upright, or None for an image of 8 bits. It must not have been loaded yet."""
    if is_deep(image):
        return np.asarray(ImageOps.exif_transpose(image))
    tiles = getattr(image, "tile", [])
    if not (tiles and DEEP_COLOUR.fullmatch(_raw_mode(tiles[0].args))):
        return None
    # Of 16-bit colour Pillow keeps the high byte. Told the other byte order, it keeps the low one.
    with reopen() as again:
        again.tile = [tile._replace(args=_swapped(tile.args)) for tile in tiles]  # type: ignore[attr-defined]
        high, low = (np.asarray(ImageOps.exif_transpose(one), np.uint16) for one in (image, again))
    return high << 8 | low


def spread(values: np.ndarray) -> Spread | None:
    finite = _colours(values)[np.isfinite(_colours(values))]
    if not finite.size:
        return None
    edge = min(int(finite.size * OUTLYING_SHARE) + 1, (finite.size - 1) // 2)
    places = [0, edge, finite.size - 1 - edge, finite.size - 1]
    return Spread(*map(float, np.partition(finite, places)[places]))


def pixel_range(spreads: Sequence[Spread]) -> list[float] | None:
    """From the least value to the greatest, unless a few hot pixels would leave the rest black."""
    if not spreads:
        return None
    lowest, low, high, highest = zip(*spreads, strict=True)
    if 0 < STRETCH_LIMIT * (max(high) - min(low)) < max(highest) - min(lowest):
        return [min(low), max(high)]
    return [min(lowest), max(highest)]


def to_eight_bits(values: np.ndarray, scale: PixelRange | None) -> np.ndarray:
    if scale is None and (values.dtype.kind == "f" or values.max() < DARK):
        raise ValueError("its pixels have more than 8 bits, and the training images gave no scale")
    low, high = scale or FULL_RANGE
    within = np.nan_to_num(_colours(values).astype(float), nan=low).clip(low, high)
    shades = (within - low) * 256 / (high - low or 1)
    if _has_alpha(values):
        alpha = values[..., -1:].astype(float)
        shades = np.concatenate([shades, alpha * 255 / (alpha.max() or 1)], axis=2)
    return shades.clip(0, 255).astype(np.uint8)


def _has_alpha(values: np.ndarray) -> bool:
    return values.ndim == 3 and values.shape[2] in (2, 4)


def _colours(values: np.ndarray) -> np.ndarray:
    return values[..., :-1] if _has_alpha(values) else values


def _raw_mode(arguments: Any) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _swapped(arguments: Any) -> Any:
    mode = _raw_mode(arguments)
    is_big = mode.endswith("B") or (mode.endswith("N") and sys.byteorder == "big")
    other = mode[:-1] + ("L" if is_big else "B")
    return (other, *arguments[1:]) if isinstance(arguments, tuple) else other
