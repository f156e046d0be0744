"""The names in a capture's folder, by which an earlier capture is also told among photos."""

import re
from pathlib import Path

from hardmine_nerf.posing.request import IMAGES

TRANSFORMS, POINTS, COLMAP = "transforms.json", "sparse_pc.ply", "colmap"
RESULTS = (IMAGES, COLMAP, POINTS, TRANSFORMS)
"""In the order in which they appear."""
WORK = ".capture-in-progress"


def is_copy(photo: Path) -> bool:
    """Whether this command or ns-process-data wrote it into a capture: a frame, a downscaled one, or a mask."""
    return bool(
        re.fullmatch(r"(images|masks|depths?)(_\d+)?", photo.parent.name)
        and re.fullmatch(r"frame_(train_|eval_)?\d{5}", photo.stem)
        and any((photo.parent.parent / name).exists() for name in (COLMAP, POINTS, TRANSFORMS, WORK))
    )
