"""A finished run, as a classifier of image files."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

from algos import hardware
from algos.data import Reader, in_batches
from algos.engine import Engine
from orchestrator.errors import BadInput
from orchestrator.runs.checkpoint import unpack
from orchestrator.runs.device import choose_device
from orchestrator.runs.own import Code, trained_method
from orchestrator.runs.pretrained import without_reading_weights
from orchestrator.runs.settings import first_defaults, make_config
from orchestrator.store.location import Location
from orchestrator.store.record import RECORD, read_record
from orchestrator.store.run_folder import read_checkpoints
from orchestrator.store.sweep_folder import FINAL, Summary
from orchestrator.streams.depth import FULL_RANGE
from orchestrator.streams.images import UNREADABLE, to_pixels, why_unreadable
from orchestrator.streams.sources.survey import Survey

FILES_AT_ONCE = 128


class Predictor:
    """Load a completed final run, or a sweep's first, with its own preprocessing and read-out.

    `code` is the Python file with the run's method or backbone, if those are your own.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        device: str | None = None,
        code: Code = None,
        accept_changed_code: bool = False,
    ) -> None:
        folder = Location.of(run)
        sweeps = Summary.read_all(folder)
        if len(sweeps) > 1:
            raise BadInput(f"{folder} compares several methods. Choose a run in {folder / FINAL}.")
        for sweep in sweeps:
            if not sweep.finals:
                raise BadInput(f"The sweep {folder} has no final run yet.")
            folder = folder / FINAL / next(iter(sweep.finals))
        record = read_record(folder / RECORD)
        if record is None:
            raise BadInput(f"{folder} is not a run: it has no readable {RECORD}.")
        if record.split != "test":
            raise BadInput(f"{folder} is a search trial, which keeps no model. Use a final run.")
        if record.status != "completed":
            raise BadInput(f"{folder} has no finished model: its status is {record.status}.")
        file, data = next(read_checkpoints(folder), (folder, None))
        if data is None:
            raise BadInput(f"The model in {folder} is missing or damaged.")

        self.record = record
        self.classes: list[str] = record.stream["classes"]
        method = trained_method(record, code, accept_changed_code)
        settings = first_defaults(method) | record.config | {"precision": record.precision}
        config = make_config(method, settings)
        with without_reading_weights(config.backbone):
            self.engine = Engine(
                method,
                config,
                task_sizes=record.stream["task_sizes"],
                image_size=record.stream["image_size"],
                seed=record.seed,
                hardware=hardware.prepare(config, device or choose_device()),
            )
        try:
            self.engine.load_state_dict(unpack(file, data)[0])
        except RuntimeError as error:
            raise BadInput(f"The model in {folder} does not fit today's code: {error}") from None

    def __call__(self, files: Iterable[str | os.PathLike[str]]) -> list[str]:
        """The name of each image's class. Raises `BadInput`, naming every unreadable file."""
        paths, names, unreadable = list(files), [], []
        # Before records had a range, deep pixels were taken to fill 16 bits.
        size, scale = (
            self.record.stream["image_size"],
            self.record.stream.get("pixel_range", FULL_RANGE),
        )
        for start in range(0, len(paths), FILES_AT_ONCE):
            pixels = []
            for path in paths[start : start + FILES_AT_ONCE]:
                try:
                    pixels.append(to_pixels(Path(path), size, scale))
                except UNREADABLE as error:
                    unreadable.append(f"  {path}: {why_unreadable(error)}")
            if not unreadable:
                rows = Reader(np.stack(pixels), np.zeros(len(pixels)), self.engine.hardware.device)
                labels = torch.cat(
                    [self.engine.predict(batch.images) for batch in in_batches(rows)]
                )
                names += [self.classes[label] for label in labels.tolist()]
        if unreadable:
            raise BadInput("\n".join(["These images cannot be read:", *unreadable]))
        return names


def image_files(place: Path) -> list[Path]:
    """The file itself, or the images in a folder at any depth, without hidden ones."""
    if not place.is_dir():
        return [place]
    files = Survey(place).images
    if not files:
        raise BadInput(f"{place} holds no images.")
    return files
