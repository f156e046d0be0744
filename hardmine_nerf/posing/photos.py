"""Saves a folder's photos as upright JPEGs of a modest size, with their EXIF."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pillow_heif
from natsort import natsorted
from PIL import ExifTags, Image, ImageOps
from rich.progress import track

from hardmine_nerf.files import replacing
from hardmine_nerf.settings import InputError

MAX_PHOTOS = 1000
_ENDINGS = {".jpg", ".jpeg", ".png", ".heic", ".heif", ".tif", ".tiff", ".webp", ".bmp"}
_TAGS, _GPS = ExifTags.Base, ExifTags.GPS
_KEPT_TAGS = (
    *(_TAGS.FocalLength, _TAGS.FocalLengthIn35mmFilm, _TAGS.DateTimeOriginal),
    *(_TAGS.ExposureTime, _TAGS.FNumber, _TAGS.ISOSpeedRatings),
)
_METRES_PER_DEGREE = 111_000


class Shot(NamedTuple):
    name: str
    """Of its copy."""
    origin: str
    """What the user knows it as."""
    camera: str = ""
    """The same for photos that share their intrinsics."""
    place: tuple[float, float] | None = None
    """In metres east and north."""


def list_photos(folder: Path) -> list[Path]:
    """Also those in folders within it. Hidden files are passed over."""
    visible = (path for path in folder.rglob("*") if not any(part[0] == "." for part in path.relative_to(folder).parts))
    photos = natsorted(path for path in visible if path.suffix.lower() in _ENDINGS and path.is_file())
    if len(photos) > MAX_PHOTOS:
        raise InputError(f"{folder} has {len(photos):,} photos, and the limit is {MAX_PHOTOS:,}. Keep a few hundred")
    return photos


def save_photos(source: Path, photos: list[Path], folder: Path, longest_side: int) -> list[Shot]:
    pillow_heif.register_heif_opener()
    shots: list[Shot] = []
    for path in track(photos, "Reading the photos", transient=True):
        try:
            image, exif = _read(path, longest_side)
        except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            print(f"Warning: {path} is left out, as it can't be read as an image ({error}).")
            continue
        name, kept = f"frame_{len(shots) + 1:05d}.jpg", _without_place(exif)
        with replacing(folder / name) as partial:
            image.save(partial, quality=95, subsampling=0, exif=kept)
        lens = [exif.get_ifd(ExifTags.IFD.Exif).get(tag) for tag in _KEPT_TAGS[:2]]
        camera = str((image.size, exif.get(_TAGS.Make), exif.get(_TAGS.Model), lens))
        shots.append(Shot(name, path.relative_to(source).as_posix(), camera, _place(exif)))
    return shots


def _read(path: Path, longest_side: int) -> tuple[Image.Image, Image.Exif]:
    with Image.open(path) as stored:
        exif = stored.getexif()
        for part in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo):  # A TIFF's are only read while it is open.
            exif.get_ifd(part)
        stored.draft(None, (longest_side, longest_side))
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them.
        image = Image.fromarray((np.clip(np.asarray(image), 0, 65535) / 257).round().astype(np.uint8))
    image = image.convert("RGB")
    image.thumbnail((longest_side, longest_side), Image.Resampling.LANCZOS)
    return image, exif


def _without_place(exif: Image.Exif) -> Image.Exif:
    """The lens, the exposure and the time. A capture may be passed on, so it doesn't say where it was shot."""
    kept, details = Image.Exif(), exif.get_ifd(ExifTags.IFD.Exif)
    kept.update({tag: exif[tag] for tag in (_TAGS.Make, _TAGS.Model) if tag in exif})
    kept[ExifTags.IFD.Exif] = {tag: details[tag] for tag in _KEPT_TAGS if tag in details}
    return kept


def _place(exif: Image.Exif) -> tuple[float, float] | None:
    gps = exif.get_ifd(ExifTags.IFD.GPSInfo)
    try:
        north, east = (
            np.array(gps[tag], float) @ (1, 1 / 60, 1 / 3600) for tag in (_GPS.GPSLatitude, _GPS.GPSLongitude)
        )
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return None
    north *= -1 if gps.get(_GPS.GPSLatitudeRef) == "S" else 1
    east *= (-1 if gps.get(_GPS.GPSLongitudeRef) == "W" else 1) * np.cos(np.radians(north))
    return (_METRES_PER_DEGREE * east, _METRES_PER_DEGREE * north) if np.isfinite(north + east) else None
