"""Images in and out of bytes."""

import io
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from orchestrator.streams.depth import PixelRange, deep_values, is_deep, to_eight_bits

MAX_PIXELS = 150_000_000
# Photographs only. Pillow would hand some other formats to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM", "JPEG2000")
EXTENSIONS = frozenset(
    end for end, kind in Image.registered_extensions().items() if kind in FORMATS
)
UNREADABLE = (OSError, SyntaxError, ValueError, EOFError)
"""What Pillow raises for a file that it cannot decode."""


@dataclass(frozen=True)
class Extent:
    file: str
    start: int
    length: int


Item = Path | Extent | bytes | np.ndarray | Image.Image | Callable[[], "Item"]
"""An image. All but a function that fetches it can be sent to another process on this machine."""


def fetched(item: Item) -> Path | Extent | bytes | np.ndarray | Image.Image:
    return fetched(item()) if callable(item) else item


def open_image(item: Path | Extent | bytes | np.ndarray) -> Image.Image:
    """Reads the header alone, and refuses there an image that is too large to decode."""
    if isinstance(item, np.ndarray):
        return _from_array(item)
    if isinstance(item, Extent):
        with open(item.file, "rb") as file:
            file.seek(item.start)
            item = file.read(item.length)
    formats = [name for name in FORMATS if name in Image.OPEN]
    too_large = ValueError(f"it has more than {MAX_PIXELS:,} pixels, which is the limit")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(
                item if isinstance(item, Path) else io.BytesIO(item), formats=formats
            )
    except Image.DecompressionBombError:
        raise too_large from None
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise too_large
    return image


def to_pixels(item: Item, size: int, scale: PixelRange | None = None) -> np.ndarray:
    """size×size×3 uint8: upright, RGB, resized and cropped about the centre."""
    image = load_image(item)
    if isinstance(image, np.ndarray):
        image = _on_white(_from_array(to_eight_bits(image, scale)))
    return np.asarray(ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC))


def load_image(item: Item) -> Image.Image | np.ndarray:
    """Upright RGB or, if the pixels have more than 8 bits, their values."""
    item = fetched(item)
    if isinstance(item, Image.Image):  # The user's, which must stay open.
        upright = ImageOps.exif_transpose(item)
        return np.asarray(upright) if is_deep(upright) else _on_white(upright)
    if isinstance(item, np.ndarray) and item.dtype not in (np.uint8, bool):
        return item
    # Pillow warns of odd metadata.
    with warnings.catch_warnings(action="ignore"), open_image(item) as opened:
        deep = deep_values(opened, lambda: open_image(item))
        return _on_white(ImageOps.exif_transpose(opened)) if deep is None else deep


def image_size(item: Item) -> tuple[int, int]:
    item = fetched(item)
    if isinstance(item, Image.Image):
        return item.size
    if isinstance(item, np.ndarray):
        return item.shape[1], item.shape[0]
    with open_image(item) as image:
        return image.size


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _from_array(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def why_unreadable(error: Exception) -> str:
    if isinstance(error, Image.UnidentifiedImageError):
        return "not an image"
    return getattr(error, "strerror", None) or str(error)


def encode_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def decode_pngs(images: Iterable[bytes], count: int, size: int) -> np.ndarray:
    pixels = np.empty((count, size, size, 3), np.uint8)
    for row, data in enumerate(images):
        pixels[row] = np.asarray(Image.open(io.BytesIO(data), formats=["PNG"]))
    return pixels
