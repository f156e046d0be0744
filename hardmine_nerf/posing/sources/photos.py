"""Saves a folder's photos upright and at a modest size, with a few of their EXIF tags and no other metadata."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pillow_heif
from natsort import natsorted
from PIL import ExifTags, Image, ImageOps
from rich.progress import track

from hardmine_nerf.files import replacing
from hardmine_nerf.posing.layout import is_copy
from hardmine_nerf.posing.request import IMAGES
from hardmine_nerf.posing.shot import Shot
from hardmine_nerf.posing.sources.exif import camera_of, focal_hint, gps_fix, kept_exif
from hardmine_nerf.settings import InputError

MAX_PHOTOS = 1000
_ENDINGS = {".jpg", ".jpeg", ".png", ".heic", ".heif", ".tif", ".tiff", ".webp", ".bmp"}


def list_photos(folder: Path) -> list[Path]:
    """Also those in folders within it. Hidden files are passed over, and so are an earlier capture's copies."""
    visible = (path for path in folder.rglob("*") if not any(part[0] == "." for part in path.relative_to(folder).parts))
    found = natsorted(path for path in visible if path.suffix.lower() in _ENDINGS and path.is_file())
    copies = {path for path in found if path.parent != folder and is_copy(path)}
    photos = [path for path in found if path not in copies]
    full_size = sorted({path.parent for path in copies if path.parent.name == IMAGES})
    if not photos and len(full_size) == 1:  # The capture is all there is, so its poses are to be found again.
        photos = [path for path in found if path.parent == full_size[0]]
    elif full_size:
        print(f"Left out, as an earlier capture's copies: {', '.join(map(str, full_size))}. To use them, name one.")
    if len(photos) > MAX_PHOTOS:
        raise InputError(f"{folder} has {len(photos):,} photos, and the limit is {MAX_PHOTOS:,}. Keep a few hundred")
    return photos


def save_photos(photos: Sequence[tuple[Path, str]], folder: Path, longest_side: int, alpha: bool = False) -> list[Shot]:
    """If any is transparent, all are saved with `alpha`, as Nerfstudio's own methods can't mix RGB and RGBA."""
    pillow_heif.register_heif_opener()
    shots: list[Shot] = []
    warnings = []
    for path, origin in track(photos, "Reading the photos", transient=True):
        try:
            image, exif, stored_size = _read(path, longest_side)
        except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            warnings.append(f"Warning: {path} is left out, as it can't be read as an image ({error}).")
            continue
        if image.mode == "RGBA" and not alpha:
            break
        name, kept = f"frame_{len(shots) + 1:05d}.{'png' if alpha else 'jpg'}", kept_exif(exif)
        with replacing(folder / name) as partial:
            if alpha:
                image.convert("RGBA").save(partial, compress_level=1, exif=kept)
            else:
                image.save(partial, quality=95, subsampling=0, exif=kept)
        focal = focal_hint(exif, image.size, stored_size)
        shots.append(Shot(name, origin, camera_of(exif, image.size), focal=focal, gps=gps_fix(exif)))
    else:
        for warning in warnings:
            print(warning)
        return shots
    for shot in shots:
        (folder / shot.name).unlink()
    return save_photos(photos, folder, longest_side, alpha=True)


def _read(path: Path, longest_side: int) -> tuple[Image.Image, Image.Exif, tuple[int, int]]:
    """As RGB, or as RGBA if any pixel is transparent. The image has none of its file's metadata."""
    with Image.open(path) as stored:
        exif, size = stored.getexif(), stored.size
        for part in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo):  # A TIFF's are only read while it is open.
            exif.get_ifd(part)
        stored.draft(None, (longest_side, longest_side))
        image = _in_eight_bits(ImageOps.exif_transpose(stored))
    transparent = image.mode == "RGBA" and np.asarray(image.getchannel("A")).min() < 255
    image = image.convert("RGBa" if transparent else "RGB")  # Premultiplied, which erases what alpha hides.
    image.thumbnail((longest_side, longest_side), Image.Resampling.LANCZOS)
    pixels = np.array(image.convert("RGBA") if transparent else image)
    if transparent:
        pixels[pixels[..., 3] == 0] = 0  # The filter's ringing.
    return Image.fromarray(pixels), exif, size


def _in_eight_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them.
        levels = np.asarray(image)
        grey, alpha = (np.clip(levels, 0, 65535) / 257).round(), 255 * (levels != image.info.get("transparency", -1))
        image = Image.fromarray(np.dstack([grey, alpha]).astype(np.uint8))
    return image.convert("RGBA" if image.has_transparency_data else "RGB")
