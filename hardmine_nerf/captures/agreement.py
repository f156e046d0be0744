"""Checks a capture's poses against its sparse points: reprojection error, photo-consistency and parallax."""

from typing import TypeVar

import numpy as np

from hardmine_nerf.captures.cameras import OFF_CENTRE_MODELS, Camera
from hardmine_nerf.captures.images import read_image
from hardmine_nerf.captures.record import Frame, SparsePoints, poses_of
from hardmine_nerf.geometry.poses import strays

Rows = TypeVar("Rows", np.ndarray, list[Frame])

_SAMPLED_POINTS, _SAMPLED_VIEWS = 30_000, 8
_THUMBNAIL = 160
_LEAST_COLOURS = 50
_LEAST_CORRELATION = 0.2
"""Real captures have 0.4 to 0.8, and mostly under 0.2 with their points turned or moved."""
_LEAST_EVIDENCE = 5
"""A frame with fewer points is not judged."""
_MOST_REPROJECTION_ERROR = 0.01
"""The median angle between keypoints and their points, as a share of the field of view. COLMAP leaves a tenth of it."""


def disagreeing_frames(frames: list[Frame], points: SparsePoints, opens_photos: bool) -> list[Frame]:
    """Those whose pose can't be the one that the points were triangulated with."""
    frames = [frame for frame in frames if frame.camera.model not in OFF_CENTRE_MODELS]
    if points.seen is not None:
        return [frame for frame in frames if _reprojects_badly(frame, points)]
    # Without tracks, one view may well face a wall that has no points, or points behind a wall. Most views may not.
    positions, tried = _sample(points.positions, _SAMPLED_POINTS), _sample(frames, _SAMPLED_VIEWS)
    if len(positions) < _LEAST_COLOURS or not tried:
        return []
    # As each point is in two photos or more, a photo has 2 / views of them on average.
    if np.median([_in_view(frame, positions).mean() for frame in tried]) < min(0.2 / len(frames), 0.002):
        return frames
    if points.colours is None or not opens_photos:
        return []
    colours = _sample(points.colours, _SAMPLED_POINTS)
    correlations = [each for frame in tried if (each := colour_correlation(frame, positions, colours)) is not None]
    return frames if len(correlations) >= 3 and np.quantile(correlations, 0.75) < _LEAST_CORRELATION else []


def colour_correlation(frame: Frame, positions: np.ndarray, colours: np.ndarray) -> float | None:
    """The correlation of the nearest points' colours with the photo's where they fall. None if it would say nothing."""
    camera = frame.camera
    if camera.model != "OPENCV" or not frame.images:
        return None
    size = tuple(max(side * _THUMBNAIL // max(camera.size), 1) for side in camera.size)
    local = (positions - frame.pose[:, 3]) @ frame.pose[:, :3]
    (shown,) = (_in_view(frame, positions) & (local[:, 2] < 1e-3 * -np.abs(local).max(1))).nonzero()
    shown = shown[np.argsort(-local[shown, 2])]
    cells = np.floor(camera.pixels(local[shown]) * np.divide(size, camera.size))
    inside = ((cells >= 0) & (cells < size)).all(1)
    shown, (x, y) = shown[inside], cells[inside].astype(int).T
    nearest = np.unique(y // 2 * size[0] + x // 2, return_index=True)[1]
    if len(nearest) < _LEAST_COLOURS:
        return None
    photo = read_image(frame.images[max(frame.images)], camera.size, (size[0], size[1]), draft=True)
    pair = [each - each.mean(0) for each in (photo[y[nearest], x[nearest], :3], colours[shown[nearest]])]
    if pair[1].std() < 5:
        return None
    return float((pair[0] * pair[1]).mean() / (max(pair[0].std(), 1) * pair[1].std()))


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
    elif reach < 1e-3 * min(float(np.linalg.norm(middle)), 10):  # The positions differ only in their last digits.
        distance = np.linalg.norm(middle)
    else:
        across = np.eye(3) - forwards[:, :, None] * forwards[:, None, :]
        focus = np.linalg.lstsq(across.sum(0), (across @ positions[..., None]).sum(0)[:, 0], rcond=1e-12)[0]
        misses = np.linalg.norm((across @ (focus - positions)[..., None])[..., 0], axis=1)
        if len(poses) < 4 or misses.mean() > 0.1 * reach or (forwards @ focus).mean() <= 0:
            return None
        distance = np.linalg.norm(focus)
    return float(np.degrees(2 * np.arctan2(reach, distance)))


def _sample(rows: Rows, most: int) -> Rows:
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


def _in_view(frame: Frame, positions: np.ndarray) -> np.ndarray:
    axis, half_angle = _cone(frame.camera)
    return _bearings(frame, positions) @ axis >= np.cos(half_angle)


def _reprojects_badly(frame: Frame, points: SparsePoints) -> bool:
    observations = (points.observations or {}).get(frame.name)
    if observations and len(observations.indices) >= _LEAST_EVIDENCE:
        camera = frame.camera
        misses = _unit(camera.directions(observations.pixels)) - _bearings(
            frame, points.positions[observations.indices]
        )
        return np.median(np.linalg.norm(misses, axis=1)) > max(
            _MOST_REPROJECTION_ERROR * 2 * _cone(camera)[1], 2 / camera.fx
        )
    seen = _sample((points.seen or {}).get(frame.name, np.zeros(0, int)), _SAMPLED_POINTS)
    return len(seen) >= _LEAST_EVIDENCE and _in_view(frame, points.positions[seen]).mean() < 0.5
