"""Finds the subject in depth maps: roughly in all that the photos frame, then finely in its own box."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import ConvexHull

from hardmine_nerf.geometry.cameras import stray_cameras
from hardmine_nerf.geometry.staging import Stage, level_axes
from hardmine_nerf.geometry.subject.cutting import subject_cells
from hardmine_nerf.geometry.subject.depth_views import Caster, DepthView, Window, count_votes
from hardmine_nerf.geometry.subject.grid import Grid
from hardmine_nerf.geometry.subject.record import Cells, Plane, Points, Subject
from hardmine_nerf.geometry.subject.support import find_support
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.settings import InputError

_VIEWS = 48
_ROUGH_PIXELS, _ROUGH_CELLS = 80**2, 80
_FINE_PIXELS, _FINE_CELLS, _BOX_MARGIN = 140**2, 150, 0.12
_SEARCH_RADII, _CLOSE_UP = 1.8, 0.8
_MIDDLE, _FRAME = 0.6, 0.9
_LEAST_LONE_PIECE = 0.002
_CLEARANCE, _MARGIN = 2.0, 2
"""In cells: the support's own thickness, and that of the subject's soft surface."""
_MISSES_PER_HIT, _WIDEST_NOTCH = 2, 15
_LEAST_ATTENTION, _LEAST_STEADINESS = 0.02, 0.9
"""Of a separate part, beside those of the main one."""
_LEAST_IN_MIDDLE, _MOST_ON_FRAME = 0.08, 0.3
_CONNECTED = np.ones((3, 3, 3), bool)


def find_subject(caster: Caster, cameras: TrainingCameras, stage: Stage) -> Subject:
    """All three are in one frame. Raises an `InputError` if the capture has no subject."""
    if stage.subject is None:
        _refuse("its cameras don't circle one place")
    windows, centre = _windows(cameras), stage.subject.numpy()
    views = [DepthView.cast(caster, window, _ROUGH_PIXELS) for window in windows]
    is_lone = bool(np.mean([np.isinf(view.depths[view.off_centre() > _FRAME]).mean() for view in views]) > 0.6)
    # Close-ups frame only parts of a subject.
    widths = [np.linalg.norm(each.pose[:, 3] - centre) * each.high.min() for each in windows]
    wide = [view for view, width in zip(views, widths, strict=True) if width >= _CLOSE_UP * np.quantile(widths, 0.8)]
    support = None if is_lone else find_support(views, centre, stage.radius)
    up = torch.from_numpy(support.normal) if support else stage.up
    rotation = level_axes(up, stage.opening_camera()[:, 2]).numpy()

    reach = _SEARCH_RADII * np.quantile(widths, 0.8) * np.array([[-1] * 3, [1] * 3])
    grid = Grid.around(centre + reach @ rotation, rotation, 0, _ROUGH_CELLS)
    survey = _survey(grid, views, wide, support, is_lone, lambda points: np.zeros(len(points), bool))
    if not is_lone:
        _require_object(grid, survey.own, views)
    rough = grid.world(np.argwhere(survey.own))
    is_foreign = partial(grid.values_at, survey.foreign & ~ndimage.maximum_filter(survey.own, 3))
    if support:
        rough = np.concatenate([rough, rough - support.heights(rough)[:, None] * support.normal])

    grid = Grid.around(rough, rotation, _BOX_MARGIN, _FINE_CELLS)
    corners = grid.world(np.argwhere(np.ones((2, 2, 2))) * grid.shape)
    crops = [DepthView.cast(caster, part, _FINE_PIXELS) for each in windows if (part := each.around(corners))]
    return _closed(grid, _survey(grid, crops, wide, support, is_lone, is_foreign), support, is_lone)


class _Survey(NamedTuple):
    own: Cells
    foreign: Cells
    """These two are the surfaces above the support: the subject's, and the others."""
    opaque: Cells
    """What the views don't see through."""


def _survey(
    grid: Grid,
    views: list[DepthView],
    wide: list[DepthView],
    support: Plane | None,
    is_lone: bool,
    is_foreign: Callable[[Points], np.ndarray],
) -> _Survey:
    asked = np.ones(grid.shape, bool)
    asked[:, : grid.layer(support, -0.5)] = False
    hits, misses = count_votes(views, grid.world(np.argwhere(asked)), 1 / grid.to_cells.scale)
    surface, opaque = asked.copy(), asked.copy()
    opaque[asked] = misses <= 1 + _MISSES_PER_HIT * hits
    surface[asked] = opaque[asked] & (hits >= 2)
    if not surface.any():
        _refuse("the field has no surface there yet. Train it for longer")
    if is_lone:
        pieces = ndimage.label(ndimage.maximum_filter(surface, 3), _CONNECTED)[0] * surface
        sizes = np.bincount(pieces[surface])
        own = (sizes > _LEAST_LONE_PIECE * sizes.max())[pieces]
        return _Survey(own, surface & ~own, opaque)
    framed, first = np.zeros(grid.shape, np.float32), grid.layer(support, _CLEARANCE)
    centres = grid.world(np.argwhere(surface)).astype(np.float32)
    framed[surface] = np.mean([view.window.shows(centres) for view in wide], 0)
    barred = surface.copy()
    barred[surface], barred[:, :first] = is_foreign(centres), True
    own = _chosen_pieces(subject_cells(surface, grid, views, framed[surface], barred), grid, wide, framed)
    surface[:, :first] = False
    return _Survey(own, surface & ~own, opaque)


def _closed(grid: Grid, survey: _Survey, support: Plane | None, is_lone: bool) -> Subject:
    """Its solid is what is opaque within its surface's hull, and nearer to that surface than to another."""
    own, foreign, opaque = survey
    nearest = ndimage.distance_transform_edt(~(own | foreign), return_distances=False, return_indices=True)
    nearer = own[tuple(nearest)]
    # Where a lump of the floor lies against the subject, it would otherwise leave a notch.
    nearer |= ndimage.grey_closing(opaque & nearer, _WIDEST_NOTCH) & opaque
    solid, first = opaque & _hull(own) & nearer, grid.layer(support, _CLEARANCE)
    for layer in reversed(range(grid.layer(support, -0.5), first)):
        solid[:, layer] = solid[:, layer + 1] & opaque[:, layer]
    pieces = ndimage.label(solid, _CONNECTED)[0]
    solid = ndimage.binary_fill_holes(solid & np.isin(pieces, pieces[own]))
    reach = solid | (ndimage.maximum_filter(solid, 2 * _MARGIN + 1) & nearer)
    reach[:, :first] = solid[:, :first]
    to_cells = grid.to_cells._replace(centre=grid.world(np.full(3, -1.0)))
    return Subject(to_cells, np.pad(solid, 1), np.pad(reach, 1), np.pad(own, 1), support, is_lone)


def _refuse(reason: str) -> NoReturn:
    raise InputError(f"--subject needs an object that was filmed from around it, and this capture has none: {reason}")


def _windows(cameras: TrainingCameras) -> list[Window]:
    """Evenly through the capture, and in no order, so that the first few already surround the subject."""
    views = np.flatnonzero(~stray_cameras(cameras.poses.cpu()).numpy())
    views = np.random.default_rng(0).permutation(views[np.unique(np.arange(_VIEWS) * len(views) // _VIEWS)])
    poses, slopes = cameras.poses.cpu().double().numpy(), cameras.tan_half_fovs.cpu().double().clamp(max=1).numpy()
    return [Window(poses[view], -slopes[view], slopes[view]) for view in views]


def _chosen_pieces(surface: Cells, grid: Grid, views: list[DepthView], framed: np.ndarray) -> Cells:
    """The piece that fills the middle of the pictures, and those that the photos frame as steadily."""
    pieces, count = ndimage.label(ndimage.maximum_filter(surface, 3), _CONNECTED)
    sizes = np.bincount(pieces[surface], minlength=count + 1)
    steadiness = np.bincount(pieces[surface], framed[surface], count + 1) / sizes.clip(min=1)
    shown = grid.values_at(pieces, np.concatenate([view.points.reshape(-1, 3) for view in views]))
    attention = np.bincount(shown, np.concatenate([(1 - view.off_centre().ravel()) ** 2 for view in views]), count + 1)
    if not (main := (attention * steadiness**2).argmax()):
        _refuse("nothing stands out in the middle of its pictures")
    beside = (attention > _LEAST_ATTENTION * attention[main]) & (steadiness > _LEAST_STEADINESS * steadiness[main])
    return surface & beside[pieces]


def _require_object(grid: Grid, surface: Cells, views: list[DepthView]) -> None:
    """Someone who films an object keeps it near the middle of the picture, and at times has all of it in there."""
    near, in_middle, on_frame = ndimage.maximum_filter(surface, 3), [], []
    for view in views:
        shown, off_centre = grid.values_at(near, view.points.reshape(-1, 3)), view.off_centre().ravel()
        in_middle.append(shown[off_centre < _MIDDLE].mean())
        on_frame.append(shown[off_centre > _FRAME].mean())
    if np.quantile(in_middle, 0.2) <= _LEAST_IN_MIDDLE * np.quantile(in_middle, 0.8):
        _refuse("no one thing stays in the middle of its pictures")
    if np.quantile(on_frame, 0.25) > _MOST_ON_FRAME:
        _refuse("what its pictures show runs on past their edges")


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
