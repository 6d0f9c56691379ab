"""Turns whatever images a user has into the batches that a finished model takes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.streams.depth import FULL_RANGE
from orchestrator.streams.given import as_eight_bits, one_image
from orchestrator.streams.images import UNREADABLE, fetched, to_pixels, why_unreadable

IMAGES_AT_ONCE = 128


class Feed:
    """The preprocessing of the stream that a record describes."""

    def __init__(self, stream: Mapping[str, Any]) -> None:
        self._size = stream["image_size"]
        # Before records had a range, deep pixels were taken to fill 16 bits.
        self._scale = stream.get("pixel_range", FULL_RANGE)
        self._is_deep = stream.get("pixel_range") is not None

    def batches(
        self,
        images: Sequence[Any] | np.ndarray,
        unreadable: dict[int, str],
        convert: Callable[[Any], Any] = one_image,
    ) -> Iterator[np.ndarray]:
        """Fresh N×H×W×3 uint8 arrays. Images that fail are left out, and noted by their place."""
        for start in range(0, len(images), IMAGES_AT_ONCE):
            some = images[start : start + IMAGES_AT_ONCE]
            if (whole := self._all_at_once(some)) is not None:
                yield whole
                continue
            pixels = []
            for place, image in enumerate(some, start):
                try:
                    pixels.append(self._pixels(fetched(convert(image))))
                except UNREADABLE as error:
                    unreadable[place] = why_unreadable(error)
            if pixels:
                yield np.stack(pixels)

    def _all_at_once(self, images: Sequence[Any] | np.ndarray) -> np.ndarray | None:
        """Arrays of the right size need no Pillow, which would cost as much as a small network."""
        side = (self._size, self._size)
        if isinstance(images, np.ndarray) and images.shape[1:] in (side, (*side, 1), (*side, 3)):
            with suppress(ValueError):  # One at a time, the faulty ones are named.
                if (images := self._shallow(images)).dtype == np.uint8:
                    pixels = np.empty((len(images), *side, 3), np.uint8)
                    pixels[:] = images.reshape(len(images), *side, -1)
                    return pixels
        return None

    def _pixels(self, item: Any) -> np.ndarray:
        item = self._shallow(item[None])[0] if isinstance(item, np.ndarray) else item
        return to_pixels(item, self._size, self._scale)

    def _shallow(self, images: np.ndarray) -> np.ndarray:
        """Types that image files have too are left to the stream's own rules."""
        is_plain = self._is_deep or images.dtype in (np.uint8, np.uint16, bool)
        return images if is_plain else as_eight_bits(images)


def name_of(images: Sequence[Any] | np.ndarray, place: int) -> str:
    return str(image) if isinstance(image := images[place], str | Path) else f"image {place}"
