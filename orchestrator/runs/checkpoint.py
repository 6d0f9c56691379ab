"""A checkpoint's content: the engine's state, and the record as it stood."""

import hashlib
import io
import pickle
from collections.abc import Mapping
from typing import Any

import torch

from orchestrator.errors import BadInput
from orchestrator.store.location import Location, check_format
from orchestrator.store.record import Record

FORMAT = 1


def pack(engine: dict[str, Any], record: Record) -> bytes:
    buffer = io.BytesIO()
    torch.save({"format": FORMAT, "engine": engine, "record": vars(record)}, buffer)
    return buffer.getvalue()


def unpack(file: Location, data: bytes) -> tuple[dict[str, Any], Record]:
    content = load(file, data)
    return content["engine"], Record(**content["record"])


def load(file: Location, data: bytes) -> dict[str, Any]:
    try:
        content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise BadInput(
            f"{file} holds more than tensors and plain data; it was not loaded."
        ) from None
    check_format(file, content, FORMAT)
    return content


def state_sha256(state: Mapping[Any, Any]) -> str:
    """A hash of the values in a state dict, whatever their device and layout."""
    digest = hashlib.sha256()
    for name in sorted(state, key=str):
        value = state[name]
        digest.update(str(name).encode())
        if isinstance(value, torch.Tensor):
            digest.update(repr((value.dtype, tuple(value.shape))).encode())
            if value.numel():
                digest.update(value.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
        elif isinstance(value, Mapping | list | tuple):
            nested = value if isinstance(value, Mapping) else dict(enumerate(value))
            digest.update(state_sha256(nested).encode())
        else:
            digest.update(repr(value).encode())
    return digest.hexdigest()
