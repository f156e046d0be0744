"""Develops raw files with LibRaw, all alike, so that their brightness still follows their exposure."""

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import rawpy
from PIL import ExifTags, Image

RAW_ENDINGS = {
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf", ".rw2", ".rwl"),
    *(".pef", ".srw", ".3fr", ".fff", ".iiq", ".erf", ".mef", ".mos", ".mrw", ".kdc", ".dcr"),
}
_AS_SHOT: dict[str, Any] = {"use_camera_wb": True, "no_auto_bright": True, "adjust_maximum_thr": 0}
_SAMPLES, _BRIGHT_ENOUGH, _MOST_GAIN = 3, 0.7, 8


def common_gain(paths: Sequence[Path]) -> float:
    """Cameras leave a stop or more above white. This takes the highlights of a few of the files to near it."""
    highlights = []
    for path in paths[:: len(paths) // _SAMPLES + 1]:
        with suppress(OSError, ValueError), _opened(path) as raw:
            linear = raw.postprocess(half_size=True, gamma=(1, 1), output_bps=16, **_AS_SHOT)
            highlights.append(np.quantile(linear[::4, ::4].max(2), 0.995) / 65535)
    return float(np.clip(_BRIGHT_ENOUGH / max([*highlights, 1e-9]), 1, _MOST_GAIN))


def develop(path: Path, longest_side: int, gain: float, upright: bool) -> tuple[Image.Image, Image.Exif, tuple]:
    """In sRGB, with its EXIF and the sensor's size."""
    with _opened(path) as raw:
        size = raw.sizes.width, raw.sizes.height
        options = {"half_size": max(size) >= 2 * longest_side, "user_flip": None if upright else 0, **_AS_SHOT}
        exif = _exif(path, raw)
        return Image.fromarray(raw.postprocess(gamma=(2.4, 12.92), bright=gain, **options)).convert("RGB"), exif, size


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, rawpy.imread(file) as raw:
            yield raw
    except rawpy.LibRawError as error:
        cause = error.args[0] if error.args else type(error).__name__
        raise ValueError(cause.decode(errors="replace") if isinstance(cause, bytes) else cause) from error


def _exif(path: Path, raw: Any) -> Image.Exif:
    """Most raw formats are TIFF files. The others have it in their preview."""
    with suppress(OSError, ValueError, SyntaxError, struct.error):
        (exif := Image.Exif()).load(path.read_bytes())
        exif.get_ifd(ExifTags.IFD.Exif)
        return exif
    with suppress(OSError, ValueError, TypeError, SyntaxError, rawpy.LibRawError):
        return Image.open(io.BytesIO(raw.extract_thumb().data)).getexif()
    return Image.Exif()
