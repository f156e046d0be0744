"""ns-render refuses to start without an `ffmpeg` on the path, even to write images."""

import shutil

import imageio_ffmpeg
import mediapy
from nerfstudio.utils import install_checks


def ensure_ffmpeg() -> str | None:
    """Falls back on the binary that imageio-ffmpeg ships. Returns the one in use."""
    if found := shutil.which("ffmpeg"):
        return found
    try:
        shipped = imageio_ffmpeg.get_ffmpeg_exe()
    except RuntimeError:
        return None
    mediapy.set_ffmpeg(shipped)
    install_checks.check_ffmpeg_installed = lambda: None  # It looks only for that name.
    return shipped
