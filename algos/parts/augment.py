"""Batched image operations, with an amount for each image. None waits for the device."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

LARGEST_SMALL_IMAGE = 64
BOX_TRIES = 10
BOX_DRAWS = 2 * BOX_TRIES + 2


def to_float(images: Tensor) -> Tensor:
    return images / 255 if images.dtype == torch.uint8 else images


def padded_crop(images: Tensor, padding: int, shifts: Tensor, flips: Tensor) -> Tensor:
    """Pad with zeros, cut the original size at (top, left) = `shifts`, then flip."""
    span = torch.arange(images.shape[-1], device=images.device)
    rows = shifts[:, :1] + span
    columns = shifts[:, 1:] + torch.where(flips[:, None], span.flip(0), span)
    each = torch.arange(len(images), device=images.device)
    padded = F.pad(images, [padding] * 4).permute(0, 2, 3, 1)
    return padded[each[:, None, None], rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)


def boxes(size: int, smallest_area: float, draws: Tensor) -> Tensor:
    """(top, left, height, width) per image: the first of the tries that fits, or all of it."""
    areas, aspects, corners = draws.split([BOX_TRIES, BOX_TRIES, 2], 1)
    areas = smallest_area + (1 - smallest_area) * areas
    aspects = ((2 * aspects - 1) * math.log(4 / 3)).exp()
    tries = (size * torch.stack([areas / aspects, areas * aspects], 2).sqrt()).round().clamp(min=1)
    tries = F.pad(tries, (0, 0, 0, 1), value=size)
    first = (tries <= size).all(2).int().argmax(1)
    sides = tries[torch.arange(len(draws), device=draws.device), first]
    return torch.cat([(corners * (size - sides + 1)).floor(), sides], 1)


def squares(size: int, smallest: float, largest: float, draws: Tensor) -> Tensor:
    """An N×1×H×W mask of a square in each image, whose side is between those shares of `size`."""
    sides = (size * (smallest + (largest - smallest) * draws[:, :1])).round()
    corners = (draws[:, 1:] * (size - sides + 1)).floor()
    offsets = torch.arange(size, device=draws.device) - corners[:, :, None]
    rows, columns = ((offsets >= 0) & (offsets < sides[:, :, None])).unbind(1)
    return rows[:, None, :, None] & columns[:, None, None, :]


def rotate(images: Tensor, radians: Tensor) -> Tensor:
    """Anticlockwise about the centre, with black corners."""
    size = images.shape[-1]
    span = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    cos, sin, rows = radians.cos().view(-1, 1, 1), radians.sin().view(-1, 1, 1), span[:, None]
    grid = torch.stack([cos * span - sin * rows, sin * span + cos * rows], 3)
    return F.grid_sample(images, grid, align_corners=False)


def resized_crop(images: Tensor, boxes: Tensor, flips: Tensor) -> Tensor:
    """Stretch each box bilinearly to the whole image, then flip."""
    size = images.shape[-1]
    centres = (torch.arange(size, device=images.device) + 0.5) / size
    corners, sides = boxes[:, :2, None], boxes[:, 2:, None]
    pixels = corners + (centres * sides - 0.5).clamp(min=0).minimum(sides - 1)
    rows, columns = ((2 * pixels + 1) / size - 1).unbind(1)
    columns = torch.where(flips[:, None], columns.flip(1), columns)
    grid = torch.stack(torch.broadcast_tensors(columns[:, None, :], rows[:, :, None]), 3)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def greyscale(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, 1)
    return 0.2989 * red + 0.587 * green + 0.114 * blue


def adjust_brightness(images: Tensor, factors: Tensor) -> Tensor:
    return (images * factors).clamp(0, 1)


def adjust_contrast(images: Tensor, factors: Tensor) -> Tensor:
    return greyscale(images).mean((2, 3), keepdim=True).lerp(images, factors).clamp(0, 1)


def adjust_saturation(images: Tensor, factors: Tensor) -> Tensor:
    return greyscale(images).lerp(images, factors).clamp(0, 1)


def adjust_hue(images: Tensor, turns: Tensor) -> Tensor:
    red, green, blue = images.split(1, 1)
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    sextant = torch.where(
        value == red,
        green - blue,
        torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    ) / chroma.clamp(min=1e-12)
    channel_offsets = torch.arange(5, 0, -2, device=images.device).view(3, 1, 1)
    position = (sextant + 6 * turns + channel_offsets) % 6
    return value - chroma * torch.minimum(position, 4 - position).clamp(0, 1)
