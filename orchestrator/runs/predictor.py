"""A finished run, as a classifier of images."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from algos import AIR, RanPAC, SimpleCIL, hardware
from algos.config import Recipe
from algos.learner import Learner
from algos.parts.backbones import Backbone
from algos.parts.folding import Folds, folding
from orchestrator.errors import BadInput, is_number, whole_number
from orchestrator.runs.checkpoint import unpack
from orchestrator.runs.choosing import choose_run
from orchestrator.runs.device import choose_device
from orchestrator.runs.feeding import Feed, name_of
from orchestrator.runs.own import Code, trained_method
from orchestrator.runs.pretrained import without_reading_weights
from orchestrator.runs.settings import find_method, first_defaults, make_config, method_name
from orchestrator.runs.spec import RunSpec
from orchestrator.store.location import Location
from orchestrator.store.run_folder import read_model
from orchestrator.streams.given import several_images
from orchestrator.streams.source import listed
from orchestrator.streams.sources.survey import Survey

if TYPE_CHECKING:
    from orchestrator.runs.scoring import Evaluation

UNIT_TEMPERATURE = 0.05
"""For cosines and fits of one-hot targets. They differ by under 1, so a plain softmax is flat."""


class Predictor:
    """A completed final run, or one of a sweep's, with its own preprocessing and read-out.

    `method` and `seed` choose among a sweep's final runs. `task` takes the model as it was after
    that task, counted from 1. `code` is your own method, or the Python file with it or with your
    backbone.

    Images are paths, PIL images, arrays or tensors: one, or a list or an array of them. Every
    result has an entry for each image. `BadInput` names all the images that cannot be read.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        device: str | None = None,
        code: Code = None,
        accept_changed_code: bool = False,
        *,
        method: str | type[Learner] | None = None,
        seed: int | None = None,
        task: int | None = None,
    ) -> None:
        if not isinstance(method, str | None):
            code, method = code or method, method_name(find_method(method))
        folder, record = choose_run(Location.of(run), method, seed)
        if record.split != "test":
            raise BadInput(f"{folder} is a search trial, which keeps no model. Use a final run.")
        state = unpack(*read_model(folder, task))[0]
        learner = trained_method(record, code, accept_changed_code)
        settings = first_defaults(learner) | record.config | {"precision": record.precision}
        config = make_config(learner, settings)
        spec = replace(RunSpec.of(record, learner), config=config)
        with without_reading_weights(config.backbone):
            self.engine = spec.new_engine(hardware.prepare(config, device or choose_device()))
        try:
            self.engine.load_state_dict(state)
        except RuntimeError as error:
            raise BadInput(f"The model in {folder} does not fit today's code: {error}") from None

        self.record = record
        self.classes: list[str] = spec.stream.classes[
            : sum(spec.stream.task_sizes[: state["grown"]])
        ]
        """The names of the scores' columns."""
        self.temperature = UNIT_TEMPERATURE if _has_unit_scores(self.engine.learner) else 1.0
        """What scores are divided by before the softmax."""
        self.feed = Feed(record.stream)
        self._folds: Folds = {}

    def __call__(self, images: Any) -> list[str]:
        """The name of each image's class."""
        return [self.classes[label] for label in self._each(self.labels_of, images).tolist()]

    def scores(self, images: Any) -> np.ndarray:
        """N×classes, as the read-out gives them. A class that it never predicts has -inf."""
        return self._each(self._scores, images)

    def probabilities(self, images: Any, temperature: float | None = None) -> np.ndarray:
        """N×classes: the softmax of the scores over the temperature. They are not calibrated."""
        return self._each(self._softmax(temperature), images)

    def top(
        self, images: Any, count: int, temperature: float | None = None
    ) -> list[list[tuple[str, float]]]:
        """Each image's likeliest classes and their probabilities, the likeliest first."""
        count, softmax = whole_number("top", count, 1, 10**9), self._softmax(temperature)

        def ranked(pixels: Tensor) -> Tensor:
            shares, labels = softmax(pixels).sort(descending=True, stable=True)
            return torch.stack([labels[:, :count], shares[:, :count]], 2)

        return [
            [(self.classes[int(label)], share) for label, share in row]
            for row in self._each(ranked, images).tolist()
        ]

    def features(self, images: Any) -> np.ndarray:
        """N×width: what the head or read-out is given."""
        encoder = _encoder(self.engine.learner)

        def encode(pixels: Tensor) -> Tensor:
            with torch.no_grad(), self.engine.hardware.in_use(), folding(self._folds):
                return encoder(pixels)

        return self._each(encode, images)

    def evaluate(self, data: Any, **options: Any) -> "Evaluation":
        """Score on any source of a stream, with `LongTail`'s options for reading it."""
        from orchestrator.runs.scoring import evaluate

        return evaluate(self, data, options)

    def export(self, out: str | os.PathLike[str]) -> list[str]:
        """Write a checked .pt2 or .onnx file and its class names. Returns both files' paths."""
        from orchestrator.runs.exporting import export

        return export(self, Location.of(out))

    def on_device(self, pixels: np.ndarray) -> Tensor:
        """One of the feed's batches, as a learner takes it."""
        return torch.from_numpy(pixels).to(self.engine.hardware.device).permute(0, 3, 1, 2)

    def labels_of(self, pixels: Tensor) -> Tensor:
        return self._scores(pixels).argmax(1)

    def _scores(self, pixels: Tensor) -> Tensor:
        if (scores := self.engine.scores(pixels)).isnan().any():
            raise BadInput("The model's scores for these images are NaN.")
        return scores.float()

    def _softmax(self, temperature: float | None) -> Callable[[Tensor], Tensor]:
        divisor = self.temperature if temperature is None else temperature
        if not (is_number(divisor) and 1e-6 <= divisor <= 1e6):
            raise BadInput(f"temperature must be from 1e-6 to 1e6, not {divisor!r}.")
        return lambda pixels: (self._scores(pixels) / divisor).softmax(1)

    def _each(self, work: Callable[[Tensor], Tensor], given: Any) -> np.ndarray:
        images, unreadable = several_images(given), dict[int, str]()
        if not len(images):  # A blank image tells the shape.
            return self._each(work, np.zeros((8, 8), np.uint8))[:0]
        results = [
            work(self.on_device(pixels)).cpu().numpy()
            for pixels in self.feed.batches(images, unreadable)
            if not unreadable
        ]
        if unreadable:
            lines = [f"{name_of(images, place)}: {why}" for place, why in unreadable.items()]
            raise BadInput("\n  ".join(["These images cannot be read:", *listed(lines)]))
        return np.concatenate(results)


def _has_unit_scores(learner: Learner) -> bool:
    by_means = isinstance(learner.config, Recipe) and learner.config.readout == "class_mean"
    return by_means or isinstance(learner, SimpleCIL | RanPAC | AIR)


def _encoder(learner: Learner) -> Callable[[Tensor], Tensor]:
    for name in ("test_features", "features"):
        if callable(encoder := getattr(learner, name, None)):
            return encoder
    backbones = [module for module in learner.modules() if isinstance(module, Backbone)]
    if len(backbones) != 1:
        raise BadInput(
            f"{type(learner).__name__} has {len(backbones)} backbones, so its features are not "
            "known. Give it a method features(images)."
        )
    return backbones[0]


def image_files(place: Path) -> list[Path]:
    """The file itself, or the images in a folder at any depth, without hidden ones."""
    if not place.is_dir():
        return [place]
    files = Survey(place).images
    if not files:
        raise BadInput(f"{place} holds no images.")
    return files
