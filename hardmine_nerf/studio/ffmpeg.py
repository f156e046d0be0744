"""ns-render refuses to start without an `ffmpeg` on the path, even to write images."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path


def ensure_ffmpeg() -> str | None:
    """Falls back on the binary that imageio-ffmpeg ships. Returns the one in use."""
    if shutil.which("ffmpeg") is None:
        import imageio_ffmpeg

        try:
            shipped = Path(imageio_ffmpeg.get_ffmpeg_exe())
            folder = Path(tempfile.mkdtemp(prefix="hardmine-ffmpeg-"))
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            (folder / ("ffmpeg.exe" if os.name == "nt" else "ffmpeg")).symlink_to(shipped)
        except (RuntimeError, OSError):
            return None
        os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), str(folder)])
    return shutil.which("ffmpeg")
