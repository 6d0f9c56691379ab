"""A frozen backbone's features, worked out once for all the runs that share a folder.

A piece is named by the backbone and by its own pixels, and always passes in the same batches. So a
run gets the same bits whichever run worked it out, on the same kind of hardware.
"""

import hashlib
import io
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from algos.data import Reader, in_batches
from algos.engine import Engine
from algos.frozen.base import FeatureRows, OnFrozenFeatures
from algos.parts.folding import Folds, folding
from orchestrator.errors import InUse
from orchestrator.runs.checkpoint import state_sha256
from orchestrator.store.location import Location
from orchestrator.store.locks import locked
from orchestrator.store.record import short_hash
from orchestrator.streams.stream import Shard

FEATURES, FILE = "features", "features.npy"
PIECE, BATCH = 512, 32
Pause = Callable[[], None]


class Features:
    def __init__(self, engine: Engine, code: dict[str, str], folder: Location) -> None:
        """`code` is the backbone's."""
        assert isinstance(engine.learner, OnFrozenFeatures)
        self._backbone, self._hardware = engine.learner.backbone, engine.hardware
        self._code, self._folder = code, folder
        self._known: dict[str, Tensor] = {}

    def rows(self, shard: Shard, pause: Pause) -> FeatureRows:
        """`pause` is called between batches, and may raise."""
        features = torch.empty(len(shard.labels), self._backbone.width)
        # Apart, so that a final run finds the pieces of a search, which lacks the held-out rows.
        for group in (np.flatnonzero(~shard.held_out), np.flatnonzero(shard.held_out)):
            for start in range(0, len(group), PIECE):
                rows = group[start : start + PIECE]
                features[rows] = self._piece(shard.images[rows], pause)
        labels = torch.tensor(shard.labels, dtype=torch.int64)
        return FeatureRows(features, labels, self._hardware.device)

    @cached_property
    def _home(self) -> Location:
        weights, kind = state_sha256(self._backbone.state_dict()), self._hardware.describe()
        return self._folder / short_hash([weights, self._backbone.input_size, self._code, kind])

    def _piece(self, images: np.ndarray, pause: Pause) -> Tensor:
        digest = hashlib.sha256(repr(images.shape).encode())
        digest.update(np.ascontiguousarray(images).data)
        name = digest.hexdigest()[:24]
        while name not in self._known:
            if (features := self._read(name)) is None:
                features = self._work_out(name, images, pause)
            if features is not None:
                self._known[name] = features
        return self._known[name]

    def _read(self, name: str) -> Tensor | None:
        array = (self._home / name / FILE).read_sealed()
        return None if array is None else torch.from_numpy(np.load(io.BytesIO(array)))

    def _work_out(self, name: str, images: np.ndarray, pause: Pause) -> Tensor | None:
        """None if another run is doing so."""
        pause()
        try:
            with locked(self._home / name, say=lambda line: None):
                if (features := self._read(name)) is None:
                    features, buffer = self._pass(images, pause), io.BytesIO()
                    np.save(buffer, features.numpy())
                    (self._home / name / FILE).write_sealed(buffer.getvalue())
                return features
        except InUse:
            return None

    def _pass(self, images: np.ndarray, pause: Pause) -> Tensor:
        found, folds = [], Folds()
        for batch in in_batches(
            Reader(images, np.zeros(len(images)), self._hardware.device), BATCH
        ):
            with torch.no_grad(), self._hardware.in_use(), folding(folds):
                found.append(self._backbone(batch.images).cpu())
            pause()
        return torch.cat(found)
