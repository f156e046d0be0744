"""Finds the subject in depth maps: roughly in all that the photos frame, then finely in its own box."""

from typing import NamedTuple, NoReturn

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import ConvexHull

from hardmine_nerf.geometry.cameras import stray_cameras
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.staging import Stage, level_axes
from hardmine_nerf.geometry.subject.depth_views import Caster, DepthView, Window, count_votes
from hardmine_nerf.geometry.subject.record import MARGIN, Cells, Plane, Points, Subject
from hardmine_nerf.geometry.subject.support import find_plane
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.settings import InputError

_VIEWS = 48
_ROUGH_PIXELS, _ROUGH_CELLS = 80**2, 80
_FINE_PIXELS, _FINE_CELLS, _BOX_MARGIN = 140**2, 150, 0.12
_SEARCH_RADII = 1.8
_PERIPHERY = 0.6
_MISSES_PER_HIT = 2
_CONNECTED = np.ones((3, 3, 3), bool)


class _Grid(NamedTuple):
    to_cells: Similarity
    shape: tuple[int, ...]

    @staticmethod
    def around(points: Points, rotation: np.ndarray, margin: float, cells: int) -> "_Grid":
        """`cells` along its longest side."""
        turned = points @ rotation.T
        low, high = turned.min(0), turned.max(0)
        margin *= (high - low).max()
        scale = cells / ((high - low).max() + 2 * margin)
        shape = np.ceil((high - low + 2 * margin) * scale).astype(int)
        return _Grid(Similarity(rotation, (low - margin) @ rotation, scale), tuple(shape))

    def world(self, cells: np.ndarray) -> Points:
        return self.to_cells.inverse().points(cells)

    def values_at(self, cells: np.ndarray, points: Points) -> np.ndarray:
        """Zero outside the grid, and for NaN."""
        at = np.nan_to_num(self.to_cells.points(points), nan=-1).clip(-1, self.shape) + 1.5
        return np.pad(cells, 1)[tuple(at.astype(int).T)]


def find_subject(caster: Caster, cameras: TrainingCameras, stage: Stage) -> Subject:
    """All three are in one frame. Raises an `InputError` if the capture has no subject."""
    if stage.subject is None:
        _refuse("its cameras don't circle one place")
    windows, centre = _windows(cameras), stage.subject.numpy()
    positions = np.stack([window.pose[:, 3] for window in windows])
    views = [DepthView.cast(caster, window, _ROUGH_PIXELS) for window in windows]
    outer = np.concatenate([view.points[view.off_centre() > _PERIPHERY] for view in views])
    is_lone = np.isnan(outer[:, 0]).mean() > 0.5
    reach = _SEARCH_RADII * stage.radius
    found = None if is_lone else find_plane(outer[np.abs(outer - centre).max(1) < reach], positions, stage.radius)
    support = found and found[0]
    up = torch.from_numpy(support.normal) if support else stage.up
    rotation = level_axes(up, stage.opening_camera()[:, 2]).numpy()

    grid = _Grid.around(centre + np.array([[-reach] * 3, [reach] * 3]) @ rotation, rotation, 0, _ROUGH_CELLS)
    surface, _ = _fuse(views, grid, support)
    surface[:, : _layer(grid, support, 1.5)] = False
    rough = grid.world(np.argwhere(_chosen_pieces(surface, grid, views)))
    if support:
        rough = np.concatenate([rough, rough - support.heights(rough)[:, None] * support.normal])

    grid = _Grid.around(rough, rotation, _BOX_MARGIN, _FINE_CELLS)
    corners = grid.world(np.argwhere(np.ones((2, 2, 2))) * grid.shape)
    close_ups = [DepthView.cast(caster, part, _FINE_PIXELS) for each in windows if (part := each.around(corners))]
    surface, solid = _fuse(close_ups, grid, support)
    first = _layer(grid, support, 2.5)
    surface[:, :first] = False
    surface = _chosen_pieces(surface, grid, views)
    body = solid & _hull(surface)
    for layer in reversed(range(_layer(grid, support, -0.5), first)):
        body[:, layer] = body[:, layer + 1] & solid[:, layer]
    pieces = ndimage.label(body, _CONNECTED)[0]
    body &= np.isin(pieces, pieces[surface])
    to_cells = grid.to_cells._replace(centre=grid.world(np.full(3, -MARGIN - 1.0)))
    return Subject(to_cells, np.pad(body, MARGIN + 1), np.pad(surface, MARGIN + 1), support)


def _refuse(reason: str) -> NoReturn:
    raise InputError(f"--subject needs an object that was filmed from around it, and this capture has none: {reason}")


def _windows(cameras: TrainingCameras) -> list[Window]:
    """Evenly through the capture, and in no order, so that the first few already surround the subject."""
    views = np.flatnonzero(~stray_cameras(cameras.poses.cpu()).numpy())
    views = np.random.default_rng(0).permutation(views[np.unique(np.arange(_VIEWS) * len(views) // _VIEWS)])
    poses, slopes = cameras.poses.cpu().double().numpy(), cameras.tan_half_fovs.cpu().double().clamp(max=1).numpy()
    return [Window(poses[view], -slopes[view], slopes[view]) for view in views]


def _layer(grid: _Grid, support: Plane | None, cells_above: float) -> int:
    """The first that lies so far above the support."""
    return 0 if support is None else max(int(np.ceil(support.moved(grid.to_cells).offset + cells_above)), 0)


def _fuse(views: list[DepthView], grid: _Grid, support: Plane | None) -> tuple[Cells, Cells]:
    """The cells in which views agree on a surface, and those that they don't see through."""
    asked = np.ones(grid.shape, bool)
    asked[:, : _layer(grid, support, -0.5)] = False
    hits, misses = count_votes(views, grid.world(np.argwhere(asked)), 1 / grid.to_cells.scale)
    surface, solid = asked.copy(), asked.copy()
    solid[asked] = misses <= 1 + _MISSES_PER_HIT * hits
    surface[asked] = hits >= 2
    return surface & solid, solid


def _chosen_pieces(surface: Cells, grid: _Grid, views: list[DepthView]) -> Cells:
    """The piece that fills the middle of the pictures, and those that share the middle with it."""
    pieces, count = ndimage.label(ndimage.maximum_filter(surface, 3), _CONNECTED)
    points = np.concatenate([view.points.reshape(-1, 3) for view in views])
    weights = np.concatenate([(1 - view.off_centre().ravel()) ** 2 for view in views])
    attention = np.bincount(grid.values_at(pieces, points), weights, count + 1)[1:] / weights.sum()
    if attention.max(initial=0) < 0.02:
        _refuse("nothing stands in the middle of its pictures")
    return surface & np.append(False, attention > 0.1 * attention.max())[pieces]


def _hull(surface: Cells) -> Cells:
    """The convex one, by the extents along its faces' normals."""
    faces = ConvexHull(np.argwhere(surface), qhull_options="QJ").equations
    x, z = np.indices(surface.shape[::2], np.float32)
    low, high = np.full((2, *x.shape), [[[-np.inf]], [[np.inf]]], np.float32)
    for a, b, c, d in faces.tolist():
        limit = (0.5 - d - a * x - c * z) / (b or 1e-9)
        low, high = (low, np.minimum(high, limit)) if b >= 0 else (np.maximum(low, limit), high)
    layers = np.arange(surface.shape[1])[:, None]
    return (low[:, None] <= layers) & (layers <= high[:, None])
