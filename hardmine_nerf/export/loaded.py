"""A scene file for programs, in the capture's own coordinates."""

from os import PathLike
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from hardmine_nerf.export.frames import FieldRenderer, Frame, intrinsics_of
from hardmine_nerf.export.scene_file import read_scene_file
from hardmine_nerf.geometry.poses import rigid_pose
from hardmine_nerf.settings import InputError

_MOST_PIXELS = 1 << 28


class LoadedScene:
    """Poses are camera to world, with x right, y up and z backward. All is in the capture's coordinates."""

    def __init__(self, path: PathLike[str] | str) -> None:
        file = read_scene_file(Path(path))
        self._renderer, header = FieldRenderer(file), file.header
        self._to_scene = to_scene = header.to_scene
        self._to_capture = to_scene.inverse()
        self.name, self.up = header.name, to_scene.rotation.T @ header.up

    def opening_view(self, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        """A pose and intrinsics that show the subject upright."""
        header, pose = self._renderer.header, self._renderer.opening_pose()
        return self._to_capture.poses(pose[None].numpy())[0], intrinsics_of(header.slope, width, height)

    def render(self, pose: ArrayLike, intrinsics: ArrayLike, width: int, height: int) -> Frame:
        """`pose` is 3 or 4 rows of 4. `intrinsics` is [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], in pixels."""
        matrix, lens = np.array(pose, float), np.array(intrinsics, float)
        if matrix.shape not in ((3, 4), (4, 4)):
            raise InputError(f"pose must have the shape (3, 4) or (4, 4), not {matrix.shape}")
        if (
            lens.shape != (3, 3)
            or not (np.isfinite(lens).all() and min(lens[0, 0], lens[1, 1]) > 0)
            or lens[2, :2].any()
        ):
            raise InputError(f"intrinsics must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], not {lens.tolist()}")
        if not (min(width, height) >= 1 and width * height <= _MOST_PIXELS):
            raise InputError(f"width and height must give 1 to {_MOST_PIXELS:,} pixels, not {width} x {height}")
        in_scene = self._to_scene.poses(rigid_pose("The camera", matrix)[None])[0]
        frame = self._renderer.render(torch.from_numpy(in_scene), lens, int(width), int(height))
        return frame._replace(depth=frame.depth / np.float32(self._to_scene.scale))
