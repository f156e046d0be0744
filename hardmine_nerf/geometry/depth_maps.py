"""A rough depth for each patch of the training images, spread out from sparse points."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d, pad

from hardmine_nerf.geometry.depth_atlas import DepthAtlas
from hardmine_nerf.geometry.pixel_table import cameras_on_cpu
from hardmine_nerf.geometry.points import PointCloud, SeenPoints, joined
from hardmine_nerf.geometry.stereo import find_points
from hardmine_nerf.geometry.view_bins import BinnedView, Grid
from hardmine_nerf.ops.interface import PixelTable

_MOST_POINTS = 30_000
"""Projected into a view, besides those of its own tracks. More would only fall into the same cells."""
_HIDDEN = 0.8
"""A point is behind the tracked surface if its inverse distance is below this share of that one's."""
_TRUSTED_GAP, _WIDE_GAP = 2.5, 1.0
_SEEN_THROUGH = 0.6
"""A view sees through a point that is nearer than this share of the way to all that it tracked around it."""
_MOST_VOTERS = 40


class PatchDepths(NamedTuple):
    distances: Float[Tensor, " patches"]
    """Along the ray, in the poses' units. NaN throughout a view that sees no point, and where a depth map has none."""
    farthest: Float[Tensor, " patches"]
    """The greatest of the distances around each patch. At an outline, that of the far side."""
    gaps: Float[Tensor, " patches"]
    """0 where a point fell. It grows by one as the distance to the nearest point doubles."""
    points: int
    triangulated: bool = False
    """Whether the points were found here, and did not come with the capture."""
    measured_views: int = 0
    """How many have their depths from a depth map."""
    atlas: DepthAtlas | None = None
    """Those maps, for the depth of each ray."""
    warnings: tuple[str, ...] = ()


def estimate_depths(table: PixelTable, points: list[SeenPoints] | None) -> PatchDepths | None:
    """From the capture's points and, where they leave wide gaps, some triangulated here. None if neither serves."""
    given = patch_depths(table, points) if points else None
    if (given and given.gaps.nanmean() < _WIDE_GAP) or not (found := find_points(table.to("cpu"))):
        return given
    if points and given:
        return (patch_depths(table, joined(points, found)) or given)._replace(points=given.points)
    depths = patch_depths(table, found)
    return depths and depths._replace(triangulated=True)


def patch_depths(table: PixelTable, points: list[SeenPoints]) -> PatchDepths | None:
    """None unless most of the patches get a depth."""
    table = cameras_on_cpu(table)
    cloud, views = points[0].cloud, [BinnedView.of(table, view) for view in range(len(points))]
    sampled, sound = _sample(cloud), ~_seen_through(views, points)
    sample = cloud.positions[sampled[sound[sampled]]]
    distances, farthest, gaps = torch.full((3, len(table.corners)), torch.nan)
    for view, seen in zip(views, points, strict=True):
        if view is None:
            continue
        nearest = view.nearest(sample)
        if seen.indices is not None and len(seen.indices):
            tracked = view.nearest(cloud.positions[seen.indices[sound[seen.indices]]])
            surface, gap = _fill(tracked, (tracked > 0).float())
            nearest = tracked.maximum(nearest * ((nearest > _HIDDEN * surface) | (gap > _TRUSTED_GAP)))
        if nearest.any():
            inverse, gap = _fill(nearest, (nearest > 0).float())
            filled = 1 / inverse
            # Filling smears a near surface over the cells beside it, so those look farther afield.
            around = max_pool2d(filled, 3, 1, 1).where(gap == 0, max_pool2d(filled, 7, 1, 3))
            for values, grid in ((distances, filled), (farthest, around), (gaps, gap)):
                values[view.patches] = grid.flatten()[view.cells]
    return (
        PatchDepths(distances, farthest, gaps, len(cloud.positions))
        if 2 * distances.isfinite().sum() > len(distances)
        else None
    )


def _sample(cloud: PointCloud) -> Int[Tensor, " kept"]:
    """Without the points that two photos alone placed, or placed badly, unless that is most of them."""
    sound = torch.ones(len(cloud.positions), dtype=torch.bool)
    if cloud.track_lengths is not None:
        sound &= cloud.track_lengths > 2
    if cloud.errors is not None:
        sound &= cloud.errors <= 3 * cloud.errors.median()
    kept = sound.nonzero()[:, 0] if 2 * sound.sum() > len(sound) else torch.arange(len(sound))
    return kept[torch.randperm(len(kept), generator=torch.Generator().manual_seed(0))[:_MOST_POINTS]]


def _seen_through(views: list[BinnedView | None], points: list[SeenPoints]) -> Bool[Tensor, " points"]:
    """Those behind which most views have tracked a far surface. A print that repeats puts such points in the air."""
    positions = points[0].cloud.positions
    votes = torch.zeros(len(positions))
    for view, seen in list(zip(views, points, strict=True))[:: len(views) // _MOST_VOTERS + 1]:
        if view is not None and seen.indices is not None:
            cells, distances = view.locate(positions)
            surface = max_pool2d(view.nearest(positions[seen.indices]), 3, 1, 1).flatten()
            ratios = pad(surface, (0, 1))[cells] * distances
            in_the_air, on_surface = (ratios > 0) & (ratios < _SEEN_THROUGH), (ratios - 1).abs() < 1 - _SEEN_THROUGH
            votes += in_the_air.float() - on_surface.float()
    return votes > 1


def _fill(values: Grid, known: Grid) -> tuple[Grid, Grid]:
    """Pull-push interpolation, and how many levels up each cell's value came from."""
    down, across = values.shape[2:]
    if down == across == 1:
        return values, torch.zeros_like(values)
    sums, counts = (avg_pool2d(each, 2, ceil_mode=True, divisor_override=1) for each in (values * known, known))
    coarse = torch.cat(_fill(sums / counts.clamp(min=1), counts.clamp(max=1)))
    filled, gaps = interpolate(coarse, scale_factor=2, mode="bilinear")[..., :down, :across].split(1)
    return values.where(known > 0, filled), (gaps + 1) * (1 - known)
