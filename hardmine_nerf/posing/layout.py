"""The names in a capture's folder, by which an earlier capture is also told among photos."""

import re
from pathlib import Path

from hardmine_nerf.posing.request import IMAGES

TRANSFORMS, POINTS, COLMAP = "transforms.json", "sparse_pc.ply", "colmap"
DEPTHS = "depth_maps"
RESULTS = (IMAGES, DEPTHS, COLMAP, POINTS, TRANSFORMS)
"""In the order in which they appear. Only the first and the last are in every capture."""
WORK = ".capture-in-progress"
SCAN = ".hardmine-scan"
"""Marks the folder of a scan."""


def is_copy(photo: Path) -> bool:
    """Whether this command or ns-process-data wrote it into a capture: a frame, a downscaled one, or a mask."""
    return bool(
        re.fullmatch(r"(images|masks|depths?|depth_maps)(_\d+)?", photo.parent.name)
        and re.fullmatch(r"frame_(train_|eval_)?\d{5}", photo.stem)
        and any((photo.parent.parent / name).exists() for name in (COLMAP, POINTS, TRANSFORMS, WORK))
    )
