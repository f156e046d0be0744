"""A photo's exposure, from its EXIF."""

import math
from pathlib import Path

from PIL import ExifTags, Image

_TAGS = (ExifTags.Base.ExposureTime, ExifTags.Base.ISOSpeedRatings, ExifTags.Base.FNumber)
_RANGES = ((1e-6, 3600), (1, 1e7), (0.5, 256))


def log_exposure(path: Path) -> float | None:
    """ln(exposure time x ISO / f-number^2), or None if one of them is absent or senseless."""
    try:
        with Image.open(path) as image:
            # Asked for its EXIF, a PNG without any would be decoded to look behind the pixels.
            if image.format == "PNG" and "exif" not in image.info:
                return None
            exif = image.getexif()
            tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        values = [float(tags[tag][0] if isinstance(tags[tag], tuple) else tags[tag]) for tag in _TAGS]
    except (OSError, ValueError, TypeError, LookupError, SyntaxError, ZeroDivisionError, Image.DecompressionBombError):
        return None
    if not all(low <= value <= high for value, (low, high) in zip(values, _RANGES, strict=True)):
        return None
    seconds, iso, f_number = values
    return math.log(seconds * iso / f_number**2)
