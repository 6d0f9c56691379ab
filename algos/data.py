"""Rows of images, fetched by index.

Indices and a copy of the labels stay on the host, so composing a batch never waits for the device.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

DEVICE_CACHE_BYTES = 2**30


@dataclass
class Batch:
    images: Tensor
    """N×3×H×W, channels last: uint8 as fetched, float in [0, 1] once augmented."""
    labels: Tensor
    extra: dict[str, Tensor] = field(default_factory=dict)
    """Whatever else the updates of one step need or hand on."""

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, other: "Batch") -> "Batch":
        return Batch(torch.cat([self.images, other.images]), torch.cat([self.labels, other.labels]))


class Rows:
    labels: Tensor
    """Every row's label, on the host."""

    @property
    def device(self) -> torch.device:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.labels)

    def fetch(self, indices: Tensor, **along: Tensor) -> Batch:
        """What is given `along` reaches the batch's `extra` in the same copy from the host."""
        return gather([(self, indices)], along)

    def images(self, indices: Tensor, sent: Tensor) -> Tensor:
        """N×H×W×3, on the device. `sent` is the device's copy of `indices`."""
        raise NotImplementedError


Picks = Sequence[tuple[Rows, Tensor]]
"""Sets of rows, and the indices wanted of each."""


class Reader(Rows):
    """Rows over an N×H×W×3 uint8 array, which is shared and never written to."""

    def __init__(self, images: np.ndarray, labels: np.ndarray, device: torch.device) -> None:
        self.labels = torch.tensor(labels, dtype=torch.int64)
        self._device, self._cached = device, images.nbytes <= DEVICE_CACHE_BYTES
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            self._pixels = torch.from_numpy(images)
        if self._cached:
            self._pixels = self._pixels.to(device)

    @property
    def device(self) -> torch.device:
        return self._device

    def images(self, indices: Tensor, sent: Tensor) -> Tensor:
        return self._pixels[sent] if self._cached else send(self._pixels[indices], self._device)


class Joined(Rows):
    """Two sets of rows as one. A fetched batch lists the rows of the first set first."""

    def __init__(self, first: Rows, second: Rows) -> None:
        self._first, self._second = first, second
        self.labels = torch.cat([first.labels, second.labels])

    @property
    def device(self) -> torch.device:
        return self._first.device

    def fetch(self, indices: Tensor, **along: Tensor) -> Batch:
        split = len(self._first)
        first, second = indices[indices < split], indices[indices >= split] - split
        return gather([(self._first, first), (self._second, second)], along)


def gather(picks: Picks, along: Mapping[str, Tensor]) -> Batch:
    """One batch, for one copy from the host."""
    wanted = [indices for _, indices in picks]
    labels = torch.cat([rows.labels[indices] for rows, indices in picks])
    labels, *sent = send_together([labels, *wanted, *along.values()], picks[0][0].device)
    parts = [
        rows.images(indices, there) for (rows, indices), there in zip(picks, sent, strict=False)
    ]
    images = torch.cat(parts) if len(parts) > 1 else parts[0]
    extra = dict(zip(along, sent[len(picks) :], strict=True))
    return Batch(images.permute(0, 3, 1, 2), labels, extra)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from the host without waiting for the device."""
    return tensor.to(device, non_blocking=True)


def send_together(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    if device.type == "cpu":
        return list(tensors)
    raw = [tensor.numpy().tobytes() for tensor in tensors]
    aligned = [one + bytes(-len(one) % 8) for one in raw]
    packed = torch.from_numpy(np.frombuffer(b"".join(aligned), np.uint8).copy())
    if not len(packed):
        return [send(tensor, device) for tensor in tensors]
    pieces = send(packed, device).split([len(one) for one in aligned])
    return [
        piece[: tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        for piece, tensor in zip(pieces, tensors, strict=True)
    ]


def in_batches(rows: Rows, size: int = 128) -> Iterator[Batch]:
    for start in range(0, len(rows), size):
        yield rows.fetch(torch.arange(start, min(start + size, len(rows))))
