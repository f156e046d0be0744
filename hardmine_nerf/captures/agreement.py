"""Measures how a capture's cameras stand to its scene: whether they see their points, and from how far apart."""

import numpy as np

from hardmine_nerf.captures.cameras import OFF_CENTRE_MODELS, Camera
from hardmine_nerf.captures.poses import strays
from hardmine_nerf.captures.record import Frame, SparsePoints, poses_of

_SAMPLED_POINTS = 2000
_LEAST_EVIDENCE = 5
"""A frame with fewer points is not judged."""
_MOST_MISS = 0.01
"""The median angle between keypoints and their points, as a share of the field of view. COLMAP leaves a tenth of it."""


def disagreeing_frames(frames: list[Frame], points: SparsePoints) -> list[Frame]:
    """Those whose pose can't be the one that the points were triangulated with."""
    frames = [frame for frame in frames if frame.camera.model not in OFF_CENTRE_MODELS]
    cones = {camera: _cone(camera) for camera in {frame.camera for frame in frames}}
    if points.seen is not None:
        return [frame for frame in frames if _misses_its_tracks(frame, points, *cones[frame.camera])]
    cloud = _sample(points.positions, _SAMPLED_POINTS)
    if len(cloud) < 20 * _LEAST_EVIDENCE:
        return []
    # Without tracks, a single view may well face a wall that has no points. Most views may not.
    blind = [frame for frame in frames if _in_view(frame, cloud, *cones[frame.camera]).mean() < 0.002]
    return blind if 2 * len(blind) > len(frames) else []


def parallax_degrees(frames: list[Frame], points: SparsePoints | None) -> float | None:
    """The angle that the cameras span, seen from the scene. None where nothing says how far away that is."""
    poses = poses_of(frames)
    poses = poses[~strays(poses)]
    middle = poses[..., 3].mean(0)
    positions, forwards = poses[..., 3] - middle, -poses[..., 2]
    reach = np.linalg.norm(positions, axis=1).max()
    if points is not None and len(points.positions) >= _LEAST_EVIDENCE:
        # The nearer part of the scene is enough: a horizon has no parallax in any capture.
        distance = np.quantile(np.linalg.norm(_sample(points.positions, _SAMPLED_POINTS) - middle, axis=1), 0.25)
    elif reach < 1e-3 * min(np.linalg.norm(middle), 10):  # The positions differ only in their last digits.
        distance = np.linalg.norm(middle)
    else:
        across = np.eye(3) - forwards[:, :, None] * forwards[:, None, :]
        focus = np.linalg.lstsq(across.sum(0), (across @ positions[..., None]).sum(0)[:, 0], rcond=1e-12)[0]
        misses = np.linalg.norm((across @ (focus - positions)[..., None])[..., 0], axis=1)
        if len(poses) < 4 or misses.mean() > 0.1 * reach or (forwards @ focus).mean() <= 0:
            return None
        distance = np.linalg.norm(focus)
    return float(np.degrees(2 * np.arctan2(reach, distance)))


def _sample(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: len(rows) // most + 1]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-30)


def _cone(camera: Camera) -> tuple[np.ndarray, float]:
    """The axis and the half angle of a cone around the camera's view."""
    shares = np.array([(0.5, 0.5), (0, 0), (0, 1), (1, 0), (1, 1), (0, 0.5), (1, 0.5)])
    axis, *edges = _unit(camera.directions(shares * camera.size))
    return axis, float(np.arccos(np.clip(np.array(edges) @ axis, -1, 1)).max())


def _bearings(frame: Frame, positions: np.ndarray) -> np.ndarray:
    return _unit((positions - frame.pose[:, 3]) @ frame.pose[:, :3])


def _in_view(frame: Frame, positions: np.ndarray, axis: np.ndarray, half_angle: float) -> np.ndarray:
    return _bearings(frame, positions) @ axis >= np.cos(half_angle)


def _misses_its_tracks(frame: Frame, points: SparsePoints, axis: np.ndarray, half_angle: float) -> bool:
    sightings = (points.sightings or {}).get(frame.name)
    if sightings and len(sightings.indices) >= _LEAST_EVIDENCE:
        camera = frame.camera
        misses = _unit(camera.directions(sightings.pixels)) - _bearings(frame, points.positions[sightings.indices])
        return np.median(np.linalg.norm(misses, axis=1)) > max(_MOST_MISS * 2 * half_angle, 2 / camera.fx)
    seen = _sample((points.seen or {}).get(frame.name, np.zeros(0, int)), _SAMPLED_POINTS)
    return len(seen) >= _LEAST_EVIDENCE and _in_view(frame, points.positions[seen], axis, half_angle).mean() < 0.5
