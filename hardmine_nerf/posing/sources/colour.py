"""Converts to sRGB: by an ICC profile, or by the primaries and transfer function that a file is tagged with."""

import io
import subprocess
from contextlib import suppress
from functools import lru_cache

import imageio_ffmpeg
import numpy as np
from PIL import ExifTags, Image, ImageCms

_HDR = ("smpte2084", "arib-std-b67")
_WIDE_PRIMARIES = {9: "bt2020", 11: "smpte431", 12: "smpte432"}
"""By their codes in ITU-T H.273. Those of old television are close to sRGB's, and phones name them in error."""
_TRANSFERS = {1: "bt709", 8: "linear", 16: "smpte2084", 18: "arib-std-b67"}
_ADOBE_TO_SRGB = np.array([[1.39836, -0.39836, 0], [0, 1, 0], [0, -0.04293, 1.04293]], np.float32)
"""In linear light. The two share their red, their blue and their white."""


def to_srgb_filters(primaries: str, transfer: str, alpha: bool = False) -> str:
    """ffmpeg's filters, each followed by a comma. HDR is tone-mapped, with white at 203 nits (ITU-R BT.2408)."""
    if primaries not in _WIDE_PRIMARIES.values() and transfer not in (*_HDR, "linear"):
        return ""
    if primaries not in _WIDE_PRIMARIES.values():
        primaries = "bt2020" if transfer in _HDR and primaries != "bt709" else "bt709"
    curve = "iec61966-2-1" if transfer in ("linear", "iec61966-2-1") else "bt709"
    source, channels = f"pin={primaries}:tin={transfer if transfer in (*_HDR, 'linear') else curve}", "a" * alpha
    linear = f"format=gbr{channels}p16le,zscale={source}:p={primaries}:t=linear:npl=203,format=gbr{channels}pf32le"
    tone_mapping = "tonemap=mobius:desat=0," * (transfer in _HDR)
    return f"{linear},zscale=p=bt709,{tone_mapping}zscale=t={curve},format=gbr{channels}p,"


def to_srgb(image: Image.Image, info: dict, exif: Image.Exif) -> Image.Image:
    """Takes RGB, RGBA or CMYK, and its file's metadata. A profile that can't be read is passed over, as viewers do."""
    if profile := info.get("icc_profile"):
        with suppress(OSError, ImageCms.PyCMSError, TypeError):
            transform = _transform(profile, image.mode)
            image = transform.apply(image) if transform else image
    elif image.mode != "CMYK" and (tags := info.get("nclx_profile")):
        primaries = _WIDE_PRIMARIES.get(tags.get("color_primaries"), "bt709")
        image = _through_ffmpeg(image, primaries, _TRANSFERS.get(tags.get("transfer_characteristics"), "iec61966-2-1"))
    elif image.mode == "RGB" and _is_adobe_rgb(exif):
        linear = ((np.arange(256, dtype=np.float32) / 255) ** 2.2)[np.asarray(image)] @ _ADOBE_TO_SRGB.T
        image = Image.fromarray(encoded(linear))
    return image.convert("RGB") if image.mode == "CMYK" else image


def encoded(linear: np.ndarray) -> np.ndarray:
    """sRGB's transfer function (IEC 61966-2-1), to bytes."""
    linear = linear.clip(0, 1)
    return np.rint(255 * np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)).astype("u1")


@lru_cache(8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    if ImageCms.getProfileDescription(source).startswith("sRGB IEC61966"):
        return None
    srgb, intent = ImageCms.createProfile("sRGB"), ImageCms.Intent.RELATIVE_COLORIMETRIC
    # Without its cache of the last pixel, threads can share a transform.
    flags = ImageCms.Flags.NOCACHE | ImageCms.Flags.BLACKPOINTCOMPENSATION
    return ImageCms.buildTransform(source, srgb, mode, "RGB" if mode == "CMYK" else mode, intent, flags)


def _through_ffmpeg(image: Image.Image, primaries: str, transfer: str) -> Image.Image:
    if not (filters := to_srgb_filters(primaries, transfer, image.mode == "RGBA")):
        return image
    raw = ["-f", "rawvideo", "-pix_fmt", "rgba" if image.mode == "RGBA" else "rgb24"]
    words = [*raw, "-s", f"{image.width}x{image.height}", "-i", "pipe:", "-vf", filters.rstrip(","), *raw, "pipe:"]
    done = subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), *words], input=image.tobytes(), capture_output=True)
    return Image.frombytes(image.mode, image.size, done.stdout)


def _is_adobe_rgb(exif: Image.Exif) -> bool:
    """Cameras embed no profile for it, and say so by the index that DCF gives it."""
    details = exif.get_ifd(ExifTags.IFD.Exif)
    return ExifTags.IFD.Interop in details and exif.get_ifd(ExifTags.IFD.Interop).get(1) == "R03"
