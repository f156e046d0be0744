"""Saves photos upright, in sRGB and at a modest size, with a few of their EXIF tags and no other metadata."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps

from hardmine_nerf.captures.images import Size
from hardmine_nerf.caveats import warn
from hardmine_nerf.files import replacing
from hardmine_nerf.posing.shot import Shot
from hardmine_nerf.posing.sources.colour import to_srgb
from hardmine_nerf.posing.sources.exif import camera_of, focal_hint, gps_fix, kept_exif
from hardmine_nerf.posing.sources.raw import RAW_ENDINGS, common_gain, develop
from hardmine_nerf.posing.sources.source import Source
from hardmine_nerf.progress import track

UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
_DECODERS = 3


class Copying(NamedTuple):
    longest_side: int
    upright: bool = True
    """An app's poses describe the pixels as they are stored."""
    border: int = 0
    """Pixels to cut off each edge."""


def save_photos(photos: Sequence[Source], folder: Path, copying: Copying) -> dict[Source, Shot]:
    """Those that can't be read are named in a warning."""
    pillow_heif.register_heif_opener()
    gain = common_gain([each.path for each in photos if each.path.suffix.lower() in RAW_ENDINGS])

    def save(number: int, photo: Source) -> Shot | str:
        try:
            image, shot, exif = _read(photo, copying, gain)
        except UNREADABLE as error:
            cause = str(error).replace(str(photo.path), photo.path.name)
            return f"{photo.label} is left out, as it can't be read as an image ({cause})"
        return shot._replace(name=_write(image, exif, folder / f"photo_{number}"))

    pool = ThreadPoolExecutor(_DECODERS)
    try:
        results = list(track(pool.map(save, range(len(photos)), photos), "Reading the photos", len(photos)))
    finally:
        pool.shutdown(cancel_futures=True)
    for warning in (each for each in results if isinstance(each, str)):
        warn(warning, "none")
    return {photo: shot for photo, shot in zip(photos, results, strict=True) if isinstance(shot, Shot)}


def numbered(shots: Sequence[Shot], folder: Path) -> list[Shot]:
    """Gives the copies their last names. If any has alpha, all get it: Nerfstudio's methods can't mix RGB and RGBA."""
    with_alpha, renamed = any(shot.name.endswith(".png") for shot in shots), []
    for number, shot in enumerate(shots, 1):
        copy, target = folder / shot.name, folder / f"frame_{number:05d}.{'png' if with_alpha else 'jpg'}"
        if copy.suffix == target.suffix:
            copy.rename(target)
        else:
            with Image.open(copy) as image:
                _write(image.convert("RGBA"), kept_exif(image.getexif()), target)
            copy.unlink()
        renamed.append(shot._replace(name=target.name))
    return renamed


def _write(image: Image.Image, exif: Image.Exif, path: Path) -> str:
    path = path.with_suffix(".png" if image.mode == "RGBA" else ".jpg")
    with replacing(path) as partial:
        image.save(partial, exif=exif, quality=95, subsampling=0, compress_level=1)
    return path.name


def _read(photo: Source, copying: Copying, gain: float) -> tuple[Image.Image, Shot, Image.Exif]:
    """As RGB, or as RGBA if any pixel is transparent. The image has none of its file's metadata."""
    side, info = copying.longest_side, dict[str, object]()
    if photo.path.suffix.lower() in RAW_ENDINGS:
        image, exif, stored_size = develop(photo.path, side, gain, copying.upright)
        image = _shrunk(image, side)
    else:
        image, exif, stored_size, info = _decode(photo.path, copying)
        image = to_srgb(_shrunk(image, side), info, exif)
    pixels = np.array(image)
    if image.mode == "RGBA":
        pixels[pixels[..., 3] == 0] = 0  # The filter's ringing.
    # A phone's sweep panorama has the same tag, but covers only part of the sphere.
    is_spherical = abs(image.width - 2 * image.height) <= 2 and _calls_itself_spherical(info)
    camera, focal = camera_of(exif, image.size), focal_hint(exif, image.size, stored_size)
    shot = Shot("", photo.origin, camera, focal=focal, is_spherical=is_spherical, gps=gps_fix(exif))
    return Image.fromarray(pixels), shot, kept_exif(exif)


def _decode(path: Path, copying: Copying) -> tuple[Image.Image, Image.Exif, Size, dict]:
    with Image.open(path) as stored:
        exif, size, border = stored.getexif(), stored.size, copying.border
        details = exif.get_ifd(ExifTags.IFD.Exif)  # A TIFF's are only read while it is open.
        for part in (ExifTags.IFD.GPSInfo, *({ExifTags.IFD.Interop} & details.keys())):
            exif.get_ifd(part)
        if not border and (copying.upright or size[0] % 8 == size[1] % 8 == 0):  # Else the edge gains a part pixel.
            width, height = (max(each * copying.longest_side // max(size), 1) for each in size)
            stored.draft(None, (width, height))
        image = _in_eight_bits(ImageOps.exif_transpose(stored) if copying.upright else stored)
        return ImageOps.crop(image, border) if border else image, exif, size, stored.info


def _in_eight_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them.
        levels = np.asarray(image)
        grey, alpha = (np.clip(levels, 0, 65535) / 257).round(), 255 * (levels != image.info.get("transparency", -1))
        image = Image.fromarray(np.dstack([grey, alpha]).astype(np.uint8))
    return image.convert("CMYK" if image.mode == "CMYK" else "RGBA" if image.has_transparency_data else "RGB")


def _shrunk(image: Image.Image, longest_side: int) -> Image.Image:
    transparent = image.mode == "RGBA" and np.asarray(image.getchannel("A")).min() < 255
    if image.mode == "RGBA":
        image = image.convert("RGBa" if transparent else "RGB")  # Premultiplied, which erases what alpha hides.
    image.thumbnail((longest_side, longest_side), Image.Resampling.LANCZOS)
    return image.convert("RGBA") if transparent else image


def _calls_itself_spherical(info: dict) -> bool:
    """In Google's Photo Sphere XMP."""
    return bool(re.search(r"ProjectionType\W{1,4}equirectangular", str(info.get("xmp", ""))))
