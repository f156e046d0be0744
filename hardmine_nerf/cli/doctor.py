"""`hardmine-nerf doctor`: what will run on this machine, what is missing, and what is wrong with a capture."""

import ctypes
import sys
from pathlib import Path

import tyro

_OPEN3D_LIBRARIES = {
    "libGL.so.1": "libgl1",
    "libX11.so.6": "libx11-6",
    "libudev.so.1": "libudev1",
    "libgomp.so.1": "libgomp1",
}


def doctor(
    capture: tyro.conf.Positional[Path | None] = None,
    colmap_path: Path | None = None,
    images_path: Path | None = None,
    masks_path: Path | None = None,
    exclude: tuple[str, ...] = (),
) -> int:
    """Checks this machine and, if one is given, a capture. Fails only if the capture can't be trained.

    Args:
        capture: A capture's folder, as for ns-train --data.
        colmap_path: The COLMAP model's folder, within the capture. This and the next three are hardmine-data's flags.
        images_path: The folder of a COLMAP model's photos, within the capture.
        masks_path: A folder of masks named after the photos, within the capture.
        exclude: Photos to leave out.
    """
    import imageio_ffmpeg
    import torch

    from hardmine_nerf.ops.backends import choose_backend
    from hardmine_nerf.ops.gpu_needs import triton_lacks
    from hardmine_nerf.settings import InputError
    from hardmine_nerf.studio.eval.lpips import LazyLpips

    print(f"Python {sys.version.split()[0]}, torch {torch.__version__}.")
    lacks = triton_lacks()
    print(f"The triton backend lacks {'; '.join(lacks)}." if lacks else "The triton backend has all that it needs.")
    choose_backend("auto")
    try:
        print(f"ffmpeg: {imageio_ffmpeg.get_ffmpeg_exe()}.")
    except RuntimeError:
        print("ffmpeg: missing, so no video can be read or written. Install it from your package manager.")
    if sys.platform == "linux":
        missing = [package for library, package in _OPEN3D_LIBRARIES.items() if not _loads(library)]
        remedy = f"missing some, so ns-export will not start. On Debian or Ubuntu: apt-get install {' '.join(missing)}"
        print(f"libGL and the other libraries of open3d: {remedy if missing else 'found'}.")
    lpips = LazyLpips()
    print("LPIPS weights: found." if lpips.is_available() else lpips.missing_because)
    if capture is not None:
        from hardmine_nerf.studio.data.inspection import describe_capture

        folders = {"colmap_path": colmap_path, "images_path": images_path, "masks_path": masks_path}
        try:
            print(*describe_capture(capture, exclude=exclude, **folders), sep="\n")
        except InputError as error:
            print(f"The capture can't be trained: {error}")
            return 1
    return 0


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
