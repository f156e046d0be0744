"""A tracker that loses its way writes NaN for a frame. That frame is left out, unless most are like it."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from hardmine_nerf.captures.cameras import TERMS
from hardmine_nerf.captures.record import some
from hardmine_nerf.caveats import Caveat

_FOCAL_KEYS = ("fl_x", "fl_y", "camera_angle_x", "camera_angle_y", "x_fov", "y_fov")
_CAMERA_KEYS = {*_FOCAL_KEYS, "w", "h", "cx", "cy", "distortion_params"}.union(*TERMS.values())


def lost_frames(meta: dict[str, Any]) -> list[int]:
    """The indices of those to leave out of a transforms file, whose keys have not been checked yet."""
    lost = [index for index, frame in enumerate(meta["frames"]) if isinstance(frame, dict) and _is_lost(frame, meta)]
    return lost if are_few(len(lost), len(meta["frames"])) else []


def are_few(lost: int, frames: int) -> bool:
    return 2 * lost <= frames


def left_out_warning(where: Path, names: list[str]) -> list[str]:
    if not names:
        return []
    text = f"{where}: the pose or camera of {some(names)} is not a number, so that is left out. Find its pose again"
    return [Caveat(text, "none")]


def _is_lost(frame: dict[str, Any], top: dict[str, Any]) -> bool:
    # JavaScript writes NaN as null. A null that the top of the file fills in is only left out.
    no_focal = "fl_x" in frame and all(each.get(key) is None for each in (frame, top) for key in _FOCAL_KEYS)
    stated = [frame[key] for key in _CAMERA_KEYS & frame.keys() if frame[key] is not None]
    return no_focal or _holds_no_number([frame.get("transform_matrix", 0), *stated])


def _holds_no_number(value: Any) -> bool:
    if isinstance(value, list | np.ndarray):
        return any(map(_holds_no_number, value))
    try:
        return value is None or not math.isfinite(float(value))
    except (TypeError, ValueError, OverflowError):
        return False  # A fault of another kind, which is refused.
