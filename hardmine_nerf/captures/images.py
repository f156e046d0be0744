"""Decodes any ordinary image as 8-bit RGBA, and any ordinary mask as booleans."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import ExifTags, Image, ImageOps

from hardmine_nerf.settings import InputError

Size = tuple[int, int]
"""Width and height."""


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except FileNotFoundError as error:
        raise InputError(f"{path} is listed in the capture, but does not exist") from error
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} can't be read as an image: {error}") from error


def is_rescale(size: Size, stated: Size) -> bool:
    """Whether one factor takes the larger size to the smaller, each side being rounded either way."""
    small, large = sorted((size, stated))
    return max((s - 1) / big for s, big in zip(small, large, strict=True)) < min(
        (s + 1) / big for s, big in zip(small, large, strict=True)
    )


def _needs_rotating(image: Image.Image, path: Path, stated: Size) -> bool:
    """Poses usually describe the pixels as stored, so a photo's orientation tag counts only if the size demands it."""
    if is_rescale(image.size, stated):
        return False
    if image.getexif().get(ExifTags.Base.Orientation, 1) > 4 and is_rescale((image.height, image.width), stated):
        return True
    raise InputError(
        f"{path} is {image.width} x {image.height}, which is no uniform rescale of its camera's {stated[0]} x "
        f"{stated[1]}. Was it cropped or turned after the poses were found?"
    )


def stored_size(path: Path) -> Size:
    with _opened(path) as image:
        return image.size


def checked_size(path: Path, stated: Size) -> Size:
    """Reads only the header."""
    with _opened(path) as image:
        return (image.height, image.width) if _needs_rotating(image, path, stated) else image.size


def _decode(path: Path, stated: Size, least: Size | None = None) -> Image.Image:
    """As RGB or RGBA. A JPEG may come smaller, though no smaller than `least`, which is several times quicker."""
    with _opened(path) as image:
        rotates = _needs_rotating(image, path, stated)
        if least and not rotates and image.width % 8 == image.height % 8 == 0:  # Else the edge would gain a part pixel.
            image.draft(None, least)
        return _in_eight_bits(ImageOps.exif_transpose(image) if rotates else image)


def _in_eight_bits(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        image = Image.fromarray(np.rint(np.clip(np.asarray(image), 0, 1) * 255).astype(np.uint8))
    elif image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them.
        image = Image.fromarray(np.rint(np.clip(np.asarray(image), 0, 65535) / 257).astype(np.uint8))
    return _in_mode(image, "RGB" if image.mode == "RGB" and "transparency" not in image.info else "RGBA")


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    """Decoded, and without the copy that Pillow makes of an image that has the mode already."""
    image.load()
    return image if image.mode == mode else image.convert(mode)


def read_image(path: Path, stated: Size, size: Size, draft: bool = False) -> UInt8[np.ndarray, "height width 4"]:
    """Pillow's bilinear filter widens as it shrinks, so nothing aliases. `draft` leaves it only the last halving."""
    image = _decode(path, stated, (2 * size[0], 2 * size[1]) if draft else None)
    return np.array(_in_mode(image if image.size == size else image.resize(size, Image.Resampling.BILINEAR), "RGBA"))


def grey_thumbnail(path: Path, side: int) -> Float[np.ndarray, "side side"]:
    """Upright by its EXIF, and over black."""
    with _opened(path) as image:
        image.draft(None, (8 * side, 8 * side))
        rgba = _in_eight_bits(ImageOps.exif_transpose(image)).convert("RGBA")
    grey, alpha = (np.asarray(each, np.float32) for each in (rgba.convert("L"), rgba.getchannel("A")))
    return np.asarray(Image.fromarray(grey * alpha).resize((side, side), Image.Resampling.BILINEAR))


def read_mask(path: Path, stated: Size, size: Size) -> Bool[np.ndarray, "height width"]:
    """True where the mask is bright and opaque."""
    rgba = np.asarray(_decode(path, stated).convert("RGBA"))
    levels = np.minimum(np.maximum(np.maximum(rgba[..., 0], rgba[..., 1]), rgba[..., 2]), rgba[..., 3])
    if levels.max() < 128 and path.suffix.lower() not in (".jpg", ".jpeg"):  # Small labels, as 0 and 1.
        levels = np.where(levels > 0, np.uint8(255), np.uint8(0))
    return np.asarray(Image.fromarray(levels).resize(size, Image.Resampling.BILINEAR)) > 127
