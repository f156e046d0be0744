"""Checks poses, and moves them and their points from one frame to another in float64."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float

from hardmine_nerf.geometry.cameras import stray_cameras
from hardmine_nerf.settings import InputError

Poses = Float[np.ndarray, "views 3 4"]

MAX_COORDINATE = 1e12
_MOST_SHEAR = 0.05
"""Above what rounding a rotation to two decimals leaves."""
_REMEDY = "Remove the frame, or find its pose again"


def check_pose(where: str, pose: np.ndarray) -> None:
    """The least that any parser's poses must meet."""
    if not np.isfinite(pose).all():
        raise InputError(f"{where} has a pose that is not finite. {_REMEDY}")
    if np.abs(pose).max() > MAX_COORDINATE:
        raise InputError(f"{where} has a pose with a number beyond {MAX_COORDINATE:g}. {_REMEDY}")
    if abs(np.linalg.det(pose[:3, :3].astype(np.float64))) < 1e-12:
        raise InputError(f"{where} has a pose whose rotation is degenerate. {_REMEDY}")


def rigid_pose(where: str, matrix: np.ndarray) -> Float[np.ndarray, "3 4"]:
    """From 3 or 4 rows. A scale on the camera's axes, as Blender's objects may have, is taken out."""
    check_pose(where, matrix)
    if np.abs(matrix[3:, :3]).max(initial=0) > 1e-4:
        raise InputError(
            f"{where} has a pose whose last row is not 0, 0, 0, 1. Is it transposed? "
            "The camera's position belongs in the last column"
        )
    pose, lengths = matrix[:3].copy(), np.linalg.norm(matrix[:3, :3], axis=0)
    axes = pose[:, :3] / lengths
    if np.abs(axes.T @ axes - np.eye(3)).max() > _MOST_SHEAR:
        raise InputError(f"{where} has a pose whose axes are not at right angles, so it is no rotation. {_REMEDY}")
    if np.abs(lengths - 1).max() > 1e-4:
        pose[:, :3] = axes
    return pose


def strays(poses: Poses) -> Bool[np.ndarray, " views"]:
    return stray_cameras(torch.from_numpy(poses)).numpy()


class Similarity(NamedTuple):
    """Takes x to scale * rotation @ (x - centre). Subtracting first keeps the digits of coordinates on the globe."""

    rotation: Float[np.ndarray, "3 3"] = np.eye(3)
    centre: Float[np.ndarray, " 3"] = np.zeros(3)
    scale: float = 1.0

    def points(self, positions: Float[np.ndarray, "points 3"]) -> Float[np.ndarray, "points 3"]:
        return (positions - self.centre) @ (self.scale * self.rotation.T)

    def poses(self, poses: Poses) -> Poses:
        return np.concatenate([self.rotation @ poses[..., :3], self.points(poses[..., 3])[..., None]], 2)

    def then(self, other: "Similarity") -> "Similarity":
        return Similarity(other.rotation @ self.rotation, self.inverse().points(other.centre), self.scale * other.scale)

    def inverse(self) -> "Similarity":
        return Similarity(self.rotation.T, self.points(np.zeros(3)), 1 / self.scale)


def fit_similarity(source: Poses, target: Poses) -> Similarity | None:
    """What takes the one list of poses to the other, or None if nothing does.

    The rotation comes from the cameras' axes, as positions on a line would leave it open.
    """
    if len(source) < 2:
        return None
    turns = target[..., :3] @ source[..., :3].transpose(0, 2, 1)
    # A few may differ: poses get mended by hand, and Nerfstudio's `pca` can invert two cameras.
    kept = ~(strays(source) | strays(target)) & (np.abs(turns - np.median(turns, axis=0)).max((1, 2)) < 0.02)
    if 2 * kept.sum() <= len(kept):
        return None
    source, target = source[kept], target[kept]
    left, _, right = np.linalg.svd(turns[kept].sum(0))
    rotation, middles = left @ right, [poses[..., 3].mean(0) for poses in (source, target)]
    before, after = np.linalg.norm(source[..., 3] - middles[0]), np.linalg.norm(target[..., 3] - middles[1])
    if not (before > 0 and after > 0):
        return None
    fitted = Similarity(rotation, middles[0] - rotation.T @ middles[1] * (before / after), float(after / before))
    return fitted if np.linalg.norm(fitted.points(source[..., 3]) - target[..., 3]) < 0.02 * after else None
