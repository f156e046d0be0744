"""What a photo's EXIF says of its lens and position. Any tag may be absent, of the wrong type, or nonsense."""

import math
from collections.abc import Mapping

from PIL import ExifTags, Image

from hardmine_nerf.posing.shot import Fix

_TAGS, _GPS = ExifTags.Base, ExifTags.GPS
_RANGES = {
    _TAGS.FocalLength: (0.5, 3000),
    _TAGS.FocalLengthIn35mmFilm: (5, 3000),
    _TAGS.ExposureTime: (1e-6, 3600),
    _TAGS.FNumber: (0.5, 256),
    _TAGS.ISOSpeedRatings: (1, 65535),
}
_FILM_DIAGONAL = math.hypot(36, 24)
_MILLIMETRES_PER_UNIT = {2: 25.4, 3: 10, 4: 1, 5: 1e-3}
_FOCAL_RANGE = (0.15, 30)
"""As a share of the image's diagonal: from a circular fisheye to a long telephoto lens."""


def kept_exif(exif: Image.Exif) -> Image.Exif:
    """The lens, the exposure and the time. A capture may be passed on, so it doesn't say where it was shot."""
    kept, details = Image.Exif(), _details(exif)
    kept.update({tag: exif[tag] for tag in (_TAGS.Make, _TAGS.Model) if isinstance(exif.get(tag), str)})
    sane: dict[int, object] = dict(_sane_numbers(details))
    if isinstance(taken := details.get(_TAGS.DateTimeOriginal), str):
        sane[_TAGS.DateTimeOriginal] = taken
    kept[ExifTags.IFD.Exif] = sane
    return kept


def camera_of(exif: Image.Exif, size: tuple[int, int]) -> str:
    numbers = _sane_numbers(_details(exif))
    lens = [numbers.get(tag) for tag in (_TAGS.FocalLength, _TAGS.FocalLengthIn35mmFilm)]
    return str((size, exif.get(_TAGS.Make), exif.get(_TAGS.Model), lens))


def focal_hint(exif: Image.Exif, size: tuple[int, int], stored_size: tuple[int, int]) -> float | None:
    """In pixels of a copy of `size`. The equivalent on 35 mm film is by the diagonal, as CIPA DCG-001 defines it."""
    details = _details(exif)
    numbers = _sane_numbers(details)
    shares = [numbers.get(_TAGS.FocalLengthIn35mmFilm, math.nan) / _FILM_DIAGONAL]
    # The sensor's resolution is in pixels of the camera's own file, which may have been shrunk since.
    recorded = [_number(details.get(tag)) for tag in (_TAGS.ExifImageWidth, _TAGS.ExifImageHeight)]
    diagonal = math.hypot(*(recorded if all(each >= 1 for each in recorded) else stored_size))
    unit = _MILLIMETRES_PER_UNIT.get(details.get(_TAGS.FocalPlaneResolutionUnit, 2), math.nan)
    pixels_per_millimetre = _number(details.get(_TAGS.FocalPlaneXResolution)) / unit
    shares.append(numbers.get(_TAGS.FocalLength, math.nan) * pixels_per_millimetre / diagonal)
    return next((each * math.hypot(*size) for each in shares if _FOCAL_RANGE[0] <= each <= _FOCAL_RANGE[1]), None)


def gps_fix(exif: Image.Exif) -> Fix | None:
    gps = exif.get_ifd(ExifTags.IFD.GPSInfo)
    north, east = (_degrees(gps.get(tag)) for tag in (_GPS.GPSLatitude, _GPS.GPSLongitude))
    if not (abs(north) <= 90 and abs(east) <= 180) or north == east == 0:  # Zeros are a receiver that had no fix.
        return None
    altitude = _number(gps.get(_GPS.GPSAltitude)) * (-1 if gps.get(_GPS.GPSAltitudeRef) in (1, b"\x01") else 1)
    return Fix(
        -north if gps.get(_GPS.GPSLatitudeRef) == "S" else north,
        -east if gps.get(_GPS.GPSLongitudeRef) == "W" else east,
        altitude if math.isfinite(altitude) else None,
    )


def _details(exif: Image.Exif) -> dict:
    """A raw file or a TIFF may keep them beside the main tags."""
    return {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}


def _sane_numbers(details: Mapping) -> dict[int, float]:
    numbers = {tag: _number(details.get(tag)) for tag in _RANGES}
    whole = (_TAGS.FocalLengthIn35mmFilm, _TAGS.ISOSpeedRatings)
    return {
        tag: round(number) if tag in whole else number
        for tag, number in numbers.items()
        if _RANGES[tag][0] <= number <= _RANGES[tag][1]
    }


def _number(value: object) -> float:
    try:
        return float(value[0] if isinstance(value, tuple) else value)  # type: ignore[arg-type]
    except (TypeError, ValueError, IndexError, ZeroDivisionError):
        return math.nan


def _degrees(parts: object) -> float:
    if not isinstance(parts, tuple) or len(parts) != 3:
        return math.nan
    return sum(_number(part) / 60**place for place, part in enumerate(parts))
