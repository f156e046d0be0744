"""The depths of the training images' patches from a sensor's depth maps, which sparse points check and complete."""

import math
from collections.abc import Sequence
from itertools import permutations
from typing import Protocol
from warnings import warn

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from hardmine_nerf.geometry.depth_atlas import DepthAtlas, Tile
from hardmine_nerf.geometry.depth_maps import PatchDepths, estimate_depths
from hardmine_nerf.geometry.pixel_table import cameras_on_cpu, patch_rays, patches_of
from hardmine_nerf.geometry.points import SeenPoints
from hardmine_nerf.ops.interface import PATCH, PixelTable
from hardmine_nerf.settings import InputError

_SAMPLES = 8
"""Along a patch's side."""
_LEAST_KNOWN = 0.5
_FEWEST_COMPARED, _SAME_SCALE, _MOST_SCATTER = 50, 0.2, 0.25
"""The last two are in ln(distance). A patch's nearest point is only a rough measure of its surface."""
_CHECKED_VIEWS, _CHECKED_PATCHES = 16, 64
_TOLERANCE, _HIDDEN, _LEAST_AGREEMENT = 0.03, 1.3, 0.6


class DepthMap(Protocol):
    def read(self) -> Float[Tensor, "height width"]:
        """Along the camera's axis and in the poses' units, with 0 where it is unknown. It may have any size."""


def find_depths(
    table: PixelTable, points: list[SeenPoints] | None, maps: Sequence[DepthMap | None] = ()
) -> PatchDepths | None:
    """`maps` has one entry for each view, or none at all."""
    sparse = estimate_depths(table, points)
    if not any(maps):
        return sparse
    table = cameras_on_cpu(table)
    spans, problems, tiles = torch.full((2, len(table.corners)), torch.nan), [], dict[int, Tile]()
    for view, depth_map in enumerate(maps):
        own = patches_of(table, view)
        if depth_map is not None and own.start < own.stop:
            try:
                depths = depth_map.read()
                spans[:, own] = _spans(table, view, depths)
                tiles |= {view: Tile.of(depths)} if spans[0, own].isfinite().any() else {}
            except InputError as error:
                problems.append(str(error))
    warnings = [f"{len(problems)} of the depth maps are not used. {problems[0]}"] if problems else []
    scale = _fitting_scale(table, spans, sparse) if tiles else None
    if scale is None:
        warnings += ["The depth maps are not used, as they disagree with the poses"] * bool(tiles)
        if sparse is None:  # No depths are left to carry them.
            for warning in warnings:
                warn(warning, stacklevel=2)
        return sparse and sparse._replace(warnings=tuple(warnings))
    gaps, used, atlas = spans[0] * 0, len(tiles), DepthAtlas.of(table, tiles)
    if sparse is None:
        return PatchDepths(spans[0], spans[1], gaps, 0, measured_views=used, atlas=atlas, warnings=tuple(warnings))
    if scale != 1:
        warnings.append(f"The depth maps are not in the poses' units, and are multiplied by {scale:.3g} to fit them")
    known = spans[0].isfinite()
    return sparse._replace(
        distances=(scale * spans[0]).where(known, sparse.distances),
        farthest=(scale * spans[1]).where(known, sparse.farthest),
        gaps=gaps.where(known, sparse.gaps),
        measured_views=used,
        atlas=atlas.scaled(scale),
        warnings=tuple(warnings),
    )


def _spans(table: PixelTable, view: int, depths: Float[Tensor, "height width"]) -> Float[Tensor, "2 patches"]:
    """The least and the greatest distance along the rays of each patch."""
    own, sizes = patches_of(table, view), table.lenses[view, 3:].tolist()
    columns, rows = (
        ((torch.arange(-(-size // PATCH) * _SAMPLES) + 0.5) * PATCH / _SAMPLES).clamp(max=size - 0.5) for size in sizes
    )
    grid = depths[(rows * depths.shape[0] / sizes[1]).long()][:, (columns * depths.shape[1] / sizes[0]).long()][None]
    # Each window reaches a sample into its neighbours, as a sensor's outlines are rough.
    nearest, farthest = (
        max_pool2d(each, _SAMPLES + 2, _SAMPLES, 1) for each in (-grid.where(grid > 0, torch.inf), grid)
    )
    known = avg_pool2d((grid > 0).float(), _SAMPLES) >= _LEAST_KNOWN
    _, lefts, tops = (table.corners[own].long() // PATCH).T
    spans = torch.cat([-nearest, farthest]).where(known, torch.nan)[:, tops, lefts]
    cosines = -patch_rays(table, own)[1] @ table.poses[view, :, 2]
    return spans / cosines if cosines.min() > 0 else spans  # A panorama's depths can only be along its rays.


def _fitting_scale(table: PixelTable, spans: Float[Tensor, "2 patches"], sparse: PatchDepths | None) -> float | None:
    """The points propose one. On blank walls they may be the ones that err, so the maps' own agreement decides."""
    proposed, as_given = _scale_of_points(spans, sparse) if sparse else 1, _agreement(table, spans)
    if proposed == 1:
        return None if as_given < _LEAST_AGREEMENT / 2 else 1
    if proposed and not _agreement(table, proposed * spans) < max(_LEAST_AGREEMENT, as_given - _TOLERANCE):
        return proposed
    return 1 if as_given >= _LEAST_AGREEMENT else None


def _agreement(table: PixelTable, spans: Float[Tensor, "2 patches"]) -> float:
    """The share of some views' surfaces that other views, which look their way, measure too. NaN if few overlap."""
    views, rays, agree = table.corners[spans[0].isfinite(), 0].unique(), patch_rays(table, slice(None))[1], []
    views = views[:: len(views) // _CHECKED_VIEWS + 1].tolist()
    for view, other in permutations(views, 2):
        own, theirs = patches_of(table, view), patches_of(table, other)
        some = slice(own.start, own.stop, (own.stop - own.start) // _CHECKED_PATCHES | 1)
        offsets = table.poses[view, :, 3] + spans[:, some].mean(0)[:, None] * rays[some] - table.poses[other, :, 3]
        distances = offsets.norm(dim=1)
        apart, nearest = torch.cdist(offsets / distances[:, None], rays[theirs]).nan_to_num(2).min(1)
        low, high = spans[:, theirs][:, nearest]
        in_view = (apart < rays[theirs].diff(dim=0).norm(dim=1).median() / 2) & low.isfinite()
        # What lies far behind the other's surface may be hidden from it.
        judged = in_view & (distances < _HIDDEN * high)
        agree.append(((distances > (1 - _TOLERANCE) * low) & (distances < (1 + _TOLERANCE) * high))[judged])
    return float(torch.cat(agree).float().mean()) if sum(map(len, agree)) >= _FEWEST_COMPARED else math.nan


def _scale_of_points(spans: Float[Tensor, "2 patches"], sparse: PatchDepths) -> float | None:
    """What takes the maps to the points: 1 unless they clearly differ, and None if no one factor does."""
    ratios = (sparse.distances / spans.prod(0).sqrt()).log()[sparse.gaps == 0]
    ratios = ratios[ratios.isfinite()]
    if len(ratios) < _FEWEST_COMPARED:
        return 1
    if (ratios - ratios.median()).abs().median() > _MOST_SCATTER:
        return None
    return 1 if ratios.median().abs() < _SAME_SCALE else math.exp(ratios.median())
