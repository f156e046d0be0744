"""`hardmine-nerf capture`: from a video or photos to a folder that ns-train takes."""

import shlex
from pathlib import Path
from types import SimpleNamespace

import tyro

from hardmine_nerf.posing.request import Lens
from hardmine_nerf.settings import InputError, require_ranges

POSING_RANGES = {"frames": (3, 1000), "size": (64, 8192)}


def capture(
    sources: tyro.conf.Positional[list[Path]],
    output_dir: Path,
    frames: int | None = None,
    size: int = 1600,
    lens: Lens = "auto",
    overwrite: bool = False,
) -> None:
    """Finds the camera's poses in a video or in photos. After an interruption, repeat the command to go on.

    Args:
        sources: Videos, photos, folders or zips of them, or an app's export with poses.
        output_dir: Where the images, transforms.json and the points go.
        frames: How many of a video's frames to use. Left out, about two a second, and from 40 to 200.
        size: Larger images are shrunk to this many pixels on their longer side.
        lens: The kind of lens. auto takes the one that fits best.
        overwrite: Replace the images, transforms.json, points and COLMAP model that the folder holds.
    """
    from hardmine_nerf.posing.job import Job
    from hardmine_nerf.studio.data.app_converters import convert_export

    require_ranges(SimpleNamespace(frames=frames, size=size), "", **POSING_RANGES)
    if not sources:
        raise InputError("Name a video, or a folder of photos")
    Job(sources, output_dir, frames, size, overwrite, convert=convert_export, lens=lens).run()
    print(f"To train: {shlex.join(['ns-train', 'hardmine-ngp', '--data', str(output_dir), '--max-seconds', '120'])}")
