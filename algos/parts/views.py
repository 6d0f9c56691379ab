"""The augmentations that the setting `view` names, and CutMix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Generator, Tensor

from algos.data import Batch, send
from algos.parts import augment
from algos.parts.augment import BOX_DRAWS, to_float
from algos.parts.registry import register

ZOOM_DRAWS = BOX_DRAWS + 1
CUTMIX_DRAWS = 5


@dataclass(frozen=True)
class View:
    """A function of images and of `draws` uniform numbers for each.

    The host makes the draws, whatever trains. The rest can run in a CUDA graph.
    """

    draws: int
    apply: Callable[[Tensor, Tensor], Tensor]

    def draw(self, count: int, generator: Generator) -> Tensor:
        return torch.rand(count, self.draws, generator=generator)

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        return self.apply(images, send(self.draw(len(images), generator), images.device))


def crop(images: Tensor, draws: Tensor) -> Tensor:
    """A flip and CIFAR's crop, padded by an eighth of the side, or for large images ImageNet's."""
    if images.shape[-1] > augment.LARGEST_SMALL_IMAGE:
        return zoom(images, 0.08, draws)
    padding = images.shape[-1] // 8
    shifts = (draws[:, :2] * (2 * padding + 1)).long()
    return to_float(augment.padded_crop(images, padding, shifts, draws[:, 2] < 0.5))


def light(images: Tensor, draws: Tensor) -> Tensor:
    """PyCIL's: the crop, then brightness."""
    factors = _between(1 - 63 / 255, 1 + 63 / 255, draws[:, -1])
    return augment.adjust_brightness(crop(images, draws), factors)


def scr(images: Tensor, draws: Tensor) -> Tensor:
    """Resized crop, flip, colour jitter, greyscale."""
    images = jitter(zoom(images, 0.2, draws), draws[:, ZOOM_DRAWS:])
    return sometimes_grey(images, 0.2, draws[:, -1])


def strong(images: Tensor, draws: Tensor) -> Tensor:
    """The crop, a turn of up to 15°, SCR's colour jitter, and on half the images a grey square."""
    turns, erases, squares = draws[:, -5], draws[:, -4] < 0.5, draws[:, -3:]
    images = augment.rotate(crop(images, draws), (2 * turns - 1) * torch.pi / 12)
    images = jitter(images, draws[:, ZOOM_DRAWS:])
    inside = augment.squares(images.shape[-1], 1 / 4, 1 / 2, squares) & erases.view(-1, 1, 1, 1)
    return _channels_last(images.masked_fill(inside, 0.5))


def zoom(images: Tensor, smallest_area: float, draws: Tensor) -> Tensor:
    boxes = augment.boxes(images.shape[-1], smallest_area, draws[:, :BOX_DRAWS])
    return augment.resized_crop(to_float(images), boxes, draws[:, BOX_DRAWS] < 0.5)


def jitter(images: Tensor, draws: Tensor) -> Tensor:
    """Of four images in five. The order is fixed, as it must be in a graph."""
    jittered = augment.adjust_brightness(images, _between(0.6, 1.4, draws[:, 0]))
    jittered = augment.adjust_contrast(jittered, _between(0.6, 1.4, draws[:, 1]))
    jittered = augment.adjust_saturation(jittered, _between(0.6, 1.4, draws[:, 2]))
    jittered = augment.adjust_hue(jittered, _between(-0.1, 0.1, draws[:, 3]))
    return torch.where(draws[:, 4, None, None, None] < 0.8, jittered, images)


def sometimes_grey(images: Tensor, probability: float, draws: Tensor) -> Tensor:
    grey = draws[:, None, None, None] < probability
    return _channels_last(torch.where(grey, augment.greyscale(images), images))


def cutmix(batch: Batch, probability: float, draws: Tensor) -> Batch:
    """Paste in a square of another image, whose label then counts by that square's share."""
    partners, mixes = draws[:, 0].argsort(stable=True), draws[:, 1] < probability
    inside = augment.squares(batch.images.shape[-1], 1 / 4, 3 / 4, draws[:, 2:])
    inside = inside & mixes.view(-1, 1, 1, 1)
    images = _channels_last(torch.where(inside, batch.images[partners], batch.images))
    extra = {"partners": batch.labels[partners], "shares": inside.float().mean((1, 2, 3))}
    return Batch(images, batch.labels, batch.extra | extra)


def _between(low: float, high: float, draws: Tensor) -> Tensor:
    return (low + (high - low) * draws).view(-1, 1, 1, 1)


def _channels_last(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)


Augment = Callable[[Tensor], Tensor]
AnyAugment = TypeVar("AnyAugment", bound=Augment)
BUILT_IN_VIEWS = {
    "none": View(0, lambda images, draws: to_float(images)),
    "crop": View(ZOOM_DRAWS, crop),
    "light": View(ZOOM_DRAWS + 1, light),
    "scr": View(ZOOM_DRAWS + 6, scr),
    "strong": View(ZOOM_DRAWS + 10, strong),
}
VIEWS: dict[str, View | Augment] = {**BUILT_IN_VIEWS}


def register_view(function: AnyAugment) -> AnyAugment:
    """Make a function of N×3×H×W floats in [0, 1] a value of `view`, under its own name.

    It draws from torch's global generators, which the engine seeds for each step.
    """
    register("view", VIEWS, BUILT_IN_VIEWS, function)
    return function


def find_view(name: str) -> View:
    view = VIEWS[name]
    if isinstance(view, View):
        return view

    def checked(images: Tensor, draws: Tensor) -> Tensor:
        viewed = view(to_float(images).clone())  # DELTA goes on to use the original.
        if getattr(viewed, "shape", None) != images.shape:
            raise ValueError(f"the view {name} must return a tensor of the shape that it is given")
        return _channels_last(to_float(viewed))

    return View(0, checked)
