"""Tells depth, confidence, normal and mask maps from the photos that they lie among."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from PIL import ExifTags, Image

from hardmine_nerf.posing.sources.photos import UNREADABLE
from hardmine_nerf.posing.sources.source import Source

_MAP_WORD = re.compile(
    r"(?i)(?<![a-z])(dynamic_)?(depth|disparity|disp|confidence|conf|mask|matte|alpha|normal|segmentation|seg)"
    r"(s|es)?([ _-]?(map|image)s?)?(?![a-z])"
)
_PHOTO_WORD = re.compile(r"(?i)(?<![a-z])(rgb|colou?r|image|img|frame|jpe?g|png)(?![a-z])")
_LOSSLESS = (".png", ".tif", ".tiff", ".bmp")


def find_maps(images: Sequence[Source]) -> set[Source]:
    """A name alone is not enough, as someone may photograph a mask, and nor is being grey."""
    named = {each for each in images if _MAP_WORD.search(_name(each))}
    lossless = {each for each in images if each.path.suffix.lower() in _LOSSLESS}
    modes = {each: _mode(each.path) for each in named | lossless}
    grey = {each for each in lossless if modes[each] in ("1", "L", "I", "F")}
    photos = {_key(each) for each in images if each not in named and each not in grey}
    maps = named & grey
    maps |= {each for each in named | grey if _key(each) in photos and modes[each] != "camera"}
    return maps | {each for each in grey if photos and modes[each] != "L"}


def _name(image: Source) -> str:
    """With the folders within the source, or else with the source's own name."""
    return image.origin if "/" in image.origin else f"{image.path.parent.name}/{image.origin}"


def _key(image: Source) -> str:
    """The same for a photo and its maps: a.jpg, a.jpg.png, a_depth.png and mask_a.png."""
    stem = _PHOTO_WORD.sub("", _MAP_WORD.sub("", PurePosixPath(image.origin).stem))
    return re.sub(r"[\W_]+", "", stem).casefold()


def _mode(path: Path) -> str:
    """Pillow's, with I for every kind of integer, or "camera" for a file that names the camera that took it."""
    with suppress(*UNREADABLE), Image.open(path) as image:
        if "exif" in image.info and ExifTags.Base.Make in image.getexif():
            return "camera"
        return "RGBA" if image.has_transparency_data else image.mode.partition(";")[0]
    return "RGB"
