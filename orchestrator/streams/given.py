"""Images as Python users hold them: paths, PIL images, arrays and tensors, in any usual layout."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from orchestrator.errors import BadInput
from orchestrator.streams.images import Item

CHANNELS = (1, 2, 3, 4)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or _is_tensor(value)


def as_array(value: Any) -> np.ndarray:
    if not _is_tensor(value):
        return np.asarray(value)
    # NumPy has no bf16.
    return (value.float() if "bfloat" in str(value.dtype) else value).numpy(force=True)


def _is_tensor(value: object) -> bool:
    """Without importing torch, which building a stream does not need."""
    return hasattr(value, "requires_grad")


def are_images(array: np.ndarray) -> bool:
    coloured = array.ndim == 4 and (array.shape[3] in CHANNELS or array.shape[1] in CHANNELS)
    return array.dtype.kind in "buif" and (array.ndim == 3 or coloured)


def channels_last(images: np.ndarray) -> np.ndarray:
    is_first = images.ndim == 4 and images.shape[3] not in CHANNELS
    return images.transpose(0, 2, 3, 1) if is_first else images


def one_image(value: object) -> Item:
    """Raises `ValueError`, as an unreadable file does."""
    if isinstance(value, str | os.PathLike):
        return Path(value).expanduser()
    if isinstance(value, Image.Image | bytes):
        return value
    if not is_array(value):
        raise ValueError(f"it is {described(value)}, not a path, a PIL image or an array")
    if not (are_images(images := as_array(value)[None]) and images.size):
        raise ValueError(f"it is {described(value)}, not H×W, H×W×C or C×H×W numbers")
    return channels_last(images)[0]


def several_images(given: Any) -> Sequence[Any] | np.ndarray:
    """One image or many. An array of them comes back as N×H×W or N×H×W×C."""
    if isinstance(given, str | os.PathLike | bytes | Image.Image):
        return [given]
    if not isinstance(given, Iterable) or hasattr(given, "columns"):
        raise BadInput(
            f"Images are paths, PIL images or arrays, or a list of those, not {described(given)}."
        )
    if not is_array(given) or (images := as_array(given)).dtype.kind in "OU":
        return list(given)
    is_one = images.ndim == 2 or (images.ndim == 3 and images.shape[2] in CHANNELS)
    if not is_one and images.ndim == 3 and len(images) == 3:
        if not _is_tensor(given):
            raise BadInput(
                f"These could be one colour image or three grey ones: {described(given)}. "
                "Pass [image] for the first, or list(images) for the second."
            )
        is_one = True
    images = images[None] if is_one else images
    if not are_images(images) or 0 in images.shape[1:]:
        raise BadInput(f"Images are N×H×W, N×H×W×C or N×C×H×W numbers, not {described(given)}.")
    return channels_last(images)


def as_eight_bits(images: np.ndarray) -> np.ndarray:
    """For types that imply no range. Each image runs from 0 to 255 or, in floats, to 1."""
    peaks = images.max(axis=tuple(range(1, images.ndim)), keepdims=True)
    if not (images.min() >= 0 and peaks.max() <= 255):
        raise ValueError(
            f"its values run from {images.min():g} to {peaks.max():g}, and the model takes 0 to "
            "255, or floats from 0 to 1. It normalises them itself"
        )
    if images.dtype.kind == "f":
        # Resizing can overshoot 1 by a rounding error.
        images = np.rint(images * np.where(peaks < 1.001, np.float32(255), np.float32(1)))
    return images.astype(np.uint8)


def described(value: Any) -> str:
    if is_array(value):
        return f"an array of {value.dtype} with the shape {tuple(value.shape)}"
    return f"an object of the type {type(value).__name__}"
