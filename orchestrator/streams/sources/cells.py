"""Python's values as the cells of a table, which is how every reader takes labels."""

import os
from typing import Any

import numpy as np
from PIL import Image

from orchestrator.errors import BadInput
from orchestrator.streams.given import as_array, is_array
from orchestrator.streams.sources.survey import composed, is_image
from orchestrator.streams.sources.wording import some


def cell(value: object) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.15g}"
    if value is None or isinstance(value, list | dict) or type(value).__name__ == "NAType":
        return ""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def array_cells(values: np.ndarray, origin: str) -> list[str]:
    """One label a row, or one-hot rows. Other matrices hold no labels."""
    if values.size == len(values):
        return list(map(cell, values.ravel().tolist()))
    if values.ndim > 2 or not np.isin(values, (0, 1)).all():
        return [""] * len(values)
    if len(several := np.flatnonzero(values.sum(1) > 1)):
        raise BadInput(f"{origin} gives several labels to the rows {some(several)}.")
    return array_cells(np.where(values.any(1), values.argmax(1), -1), origin)


def label_cells(values: Any, origin: str) -> list[str]:
    if not is_array(values):
        values = np.array([one.tolist() if hasattr(one, "tolist") else one for one in values], "O")
    return list(map(composed, array_cells(as_array(values), origin)))


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and is_image(os.fspath(value))


def is_picture(value: Any) -> bool:
    is_pixels = is_array(value) and value.ndim in (2, 3)
    return is_pixels or isinstance(value, Image.Image) or is_path(value)
