"""The one record that every layout of a capture is read into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8

from hardmine_nerf.captures.cameras import Camera
from hardmine_nerf.settings import PHOTO_SIDES, InputError

Layout = Literal["Nerfstudio", "Instant-NGP", "Blender", "COLMAP"]
Copies = dict[int, Path]
"""A file and its downscaled copies, by how many times smaller they are. Empty if none is on disk."""

PARSER = "hardmine-data"
"""The dataparser whose flags the messages advise."""
MIN_VIEWS = 2
MAX_FRAMES = 20_000


class Frame(NamedTuple):
    name: str
    """The photo's path, as the capture writes it."""
    pose: Float[np.ndarray, "3 4"]
    """Camera to world, in OpenGL's camera axes and in float64."""
    camera: Camera
    images: Copies
    masks: Copies | None = None
    dynamic_mask: Path | None = None
    """Instant-NGP's kind of mask, whose white marks what to leave out."""
    depth: Path | None = None

    @property
    def image(self) -> Path:
        return self.images[min(self.images)] if self.images else Path(self.name)


class Observations(NamedTuple):
    """A few of a photo's keypoints, with the points that they were triangulated into."""

    indices: Int[np.ndarray, " few"]
    pixels: Float[np.ndarray, "few 2"]


class SparsePoints(NamedTuple):
    source: Path
    positions: Float[np.ndarray, "points 3"]
    errors: Float[np.ndarray, " points"] | None = None
    track_lengths: Int[np.ndarray, " points"] | None = None
    seen: dict[str, Int[np.ndarray, " seen"]] | None = None
    """The points in each frame's tracks, by the frame's name."""
    observations: dict[str, Observations] | None = None
    colours: UInt8[np.ndarray, "points 3"] | None = None


@dataclass
class Capture:
    source: Path
    """The file or folder that holds the poses."""
    layout: Layout
    frames: list[Frame]
    """As the files list them, with those whose photo is missing."""
    splits: dict[str, list[int]] = field(default_factory=dict)
    """Those of train, val and test that the files state, as indices of frames."""
    warnings: list[str] = field(default_factory=list)
    read_points: Callable[[], SparsePoints | None] = lambda: None
    applied_transform: Float[np.ndarray, "3 4"] = field(default_factory=lambda: np.eye(4)[:3])
    """From the frame that the poses were found in to the one that they are written in."""
    applied_scale: float = 1.0
    aabb_scale: float = 1.0
    orientation: str | None = None
    """The way of finding the vertical that the file asks for."""
    depth_unit: float | None = None
    """Of the depth maps' numbers, if the file states it."""
    not_numbers: list[str] = field(default_factory=list)
    """The photos that are left out, as their pose or camera is not a number."""

    @property
    def stated_up(self) -> str | None:
        """As a value of `--up`. A z axis that merely follows the photos' tops, or a first camera, states nothing."""
        rights, tops = poses_of(self.frames)[:, :, :2].transpose(2, 0, 1)
        sides = np.stack([tops, rights, -tops, -rights])
        # Blender's cameras are exactly level.
        is_level = np.abs(sides[..., 2]).mean(1).min() < 0.01 and sides[..., 2].mean(1).max() > 0.1
        if self.orientation == "none" or (self.layout == "Blender" and is_level):
            return "z"
        if self.layout not in ("Instant-NGP", "Blender"):
            return None
        # Their converter turns the mean of the photos' tops to z. If another side has it, they were turned since.
        means = sides.mean(1)
        follows_z = means[:, 2] > 0.995 * np.linalg.norm(means, axis=1).clip(min=0.5)
        return next((PHOTO_SIDES[side] for side in (1, 2, 3) if follows_z[side]), None)

    @cached_property
    def points(self) -> SparsePoints | None:
        """Read at first use, as only training needs them."""
        return self.read_points()


def poses_of(frames: Sequence[Frame]) -> Float[np.ndarray, "views 3 4"]:
    return np.array([frame.pose for frame in frames]).reshape(-1, 3, 4)


def some(names: Sequence[object], most: int = 5) -> str:
    """The start of a list, for a message."""
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")


def with_flags(flags: str) -> str:
    return f"end the ns-train command with `{PARSER} {flags}`"


def too_few_views(where: Path, views: int) -> InputError:
    return InputError(f"{where} has too few views: {views} for training, and depth needs at least {MIN_VIEWS}")


def check_frame_count(where: Path, frames: int) -> None:
    if frames > MAX_FRAMES:
        raise InputError(
            f"{where} has {frames:,} frames, and the limit is {MAX_FRAMES:,}. Keep a few hundred that cover the scene"
        )
