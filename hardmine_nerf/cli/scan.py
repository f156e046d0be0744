"""`hardmine-nerf scan`: from a video, photos or a capture to a page, in one command."""

import os
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import tyro

from hardmine_nerf.cli.capture import POSING_RANGES
from hardmine_nerf.export.formats.interface import SceneOptions
from hardmine_nerf.posing.request import Lens
from hardmine_nerf.settings import InputError, require_ranges


def scan(
    sources: tyro.conf.Positional[list[Path]],
    scene: Annotated[SceneOptions, tyro.conf.arg(name="")],
    minutes: float | None = None,
    output_dir: Path | None = None,
    frames: int | None = None,
    size: int = 1600,
    lens: Lens = "auto",
    overwrite: bool = False,
) -> None:
    """Turns a video or photos into a 3D scene that opens in a browser.

    Args:
        sources: Videos, photos, folders or zips of them, or an app's export. Or one capture, or a scan's folder.
        minutes: About how long to take in all: 4, or as last time. Repeat with more, and the scene gets sharper.
        output_dir: Where it all goes. Left out, it is NAME-scan in the current folder.
        frames: How many of a video's frames to use. Left out, about two a second, and from 40 to 200.
        size: Larger photos are shrunk to this many pixels on their longer side.
        lens: The kind of lens. auto takes the one that fits best.
        overwrite: Replace another source's scan in that folder, and files that have the results' names.
    """
    began = time.monotonic()
    given = SimpleNamespace(minutes=minutes, frames=frames, size=size)
    require_ranges(given, "", minutes=(0.05, 1440), **POSING_RANGES)
    if not sources:
        raise InputError("Name a video, or a folder of photos: hardmine-nerf scan toy.mp4")
    os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")  # Nerfstudio then imports sooner. Nothing here compiles with it.

    from hardmine_nerf.cli.scan_stages import PosingFlags, Request, run_scan

    run_scan(Request(sources, output_dir, minutes, PosingFlags(frames, size, lens), scene, overwrite, began))
