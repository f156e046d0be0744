"""Centres a capture, stands it upright and scales it, in float64. The result is where Nerfstudio's parsers put it."""

from typing import Literal

import numpy as np
import torch
from nerfstudio.cameras.camera_utils import auto_orient_and_center_poses
from scipy.spatial.transform import Rotation

from hardmine_nerf.captures.cameras import OFF_CENTRE_MODELS
from hardmine_nerf.captures.record import Capture, poses_of
from hardmine_nerf.geometry.poses import Poses, Similarity, strays
from hardmine_nerf.settings import InputError

Orientation = Literal["pca", "up", "vertical", "none"]
Centring = Literal["poses", "focus", "none"]

_COLMAP_AXES = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
"""COLMAP's y tends to point down."""
_OWN_SCALES = {"Blender": 1.0, "Instant-NGP": 0.3333}


def as_its_maker_placed_it(capture: Capture) -> Similarity | None:
    """Blender and Instant-NGP's converter stand a scene upright at the origin, and their parsers leave it there."""
    poses = poses_of(capture.frames)
    poses = poses[~strays(poses)]
    distances = np.linalg.norm(poses[..., 3], axis=1)
    if capture.layout not in _OWN_SCALES or not 0.5 < np.median(distances) < 50:
        return None
    # The converter turns the mean up vector to z. Blender's cameras are level, however few there are.
    upright = _mean_up(poses)[2] > 0.98 or (np.abs(poses[:, 2, 0]).mean() < 0.01 and poses[:, 2, 1].mean() > 0)
    faces_origin = (poses[..., 2] * poses[..., 3]).sum() > 0.9 * distances.sum()
    return Similarity(scale=_OWN_SCALES[capture.layout]) if upright and faces_origin else None


def place(capture: Capture, orientation: str, centring: Centring, scales: bool) -> Similarity:
    """Stray cameras have no say."""
    poses = poses_of(capture.frames)
    poses = poses[~strays(poses)]
    axes = _COLMAP_AXES if capture.layout == "COLMAP" and orientation != "none" else np.eye(3)
    middle = poses[..., 3].mean(0)
    small = Similarity(axes, middle, 1 / (np.abs(poses[..., 3] - middle).max() or 1))
    poses = small.poses(poses)
    if orientation in ("pca", "vertical") or centring == "focus":
        turn, offset = _by_nerfstudio(poses, orientation, centring)
        middle = middle + axes.T @ offset / small.scale
    if orientation in ("up", "none"):
        turn = _to_z(_mean_up(poses)) if orientation == "up" else np.eye(3)
    placed = Similarity(turn @ axes, np.zeros(3) if centring == "none" else middle)
    # The eyes of a stereo camera and the pixels of an orthophoto are a fixed length apart.
    if not scales or any(frame.camera.model in OFF_CENTRE_MODELS for frame in capture.frames):
        return placed
    positions = poses[..., 3] @ axes / small.scale + small.centre
    return placed._replace(scale=float(1 / (np.abs(placed.points(positions)).max() or 1)))


def _mean_up(poses: Poses) -> np.ndarray:
    """Nerfstudio's choice, on which stored runs depend. Where it cancels, as over a survey, the cameras look down."""
    up, back = poses[:, :, 1].mean(0), poses[:, :, 2].mean(0)
    for guess in (up, back):
        if np.linalg.norm(guess) > 0.25:
            return guess / np.linalg.norm(guess)
    return up / np.linalg.norm(up) if np.linalg.norm(up) > 1e-3 else poses[0, :, 1]


def _to_z(up: np.ndarray) -> np.ndarray:
    """The shortest rotation. From straight down there are many, and stored runs took the one about x."""
    return np.diag([1.0, -1, -1]) if up[2] < -1 + 1e-9 else Rotation.align_vectors([0, 0, 1], up)[0].as_matrix()


def _by_nerfstudio(poses: Poses, orientation: str, centring: Centring) -> tuple[np.ndarray, np.ndarray]:
    """A rotation and a centre. It works in float32, so the poses must be near the origin already."""
    square = torch.eye(4).repeat(len(poses), 1, 1)
    square[:, :3] = torch.from_numpy(poses)
    try:
        moved = auto_orient_and_center_poses(square, "none" if orientation == "up" else orientation, centring)[1]
        left, _, right = torch.linalg.svd(moved[:, :3].double())
    except (RuntimeError, IndexError) as error:
        raise InputError(
            f"--orientation-method {orientation} with --center-method {centring} has no answer for these cameras. "
            "Leave both out"
        ) from error
    turn = (left @ right).numpy()
    return turn, -turn.T @ moved[:, 3].double().numpy()
