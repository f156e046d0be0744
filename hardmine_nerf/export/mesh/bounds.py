"""Which part of a scene becomes its mesh, when there is no subject to cut out."""

import numpy as np
import torch

from hardmine_nerf.export.mesh.depths import DepthMap
from hardmine_nerf.export.mesh.region import Points, Region
from hardmine_nerf.export.mesh.surfaces import Surface
from hardmine_nerf.geometry.staging import Stage

_STRAY_SHARE, _MARGIN = 0.003, 0.1
"""Of the pixels, beyond each side of the box around all that is seen. The box is then widened, in warped units."""
_FARTHEST = 30.0
"""In usual viewing distances. What lies beyond is sky."""
_LARGE_SHARE = 0.25
_ORBIT_REACH = 0.9
"""An orbit is cut to a box if half of what it shows lies within this share of the way to the cameras."""
_ORBIT_SHARE = 0.75
"""Within that reach, the box grows until it holds this much."""


def region_of_scene(stage: Stage, probes: list[DepthMap], crop: float | None, is_bounded: bool) -> tuple[Region, bool]:
    """Also whether it is cut to the subject's box, and so may leave out what the photos show."""
    points = torch.cat([each.points() for each in probes]).double().numpy()
    distance = float(torch.cat([each.depths[each.hits()] for each in probes]).median())
    upright = stage.to_upright()
    crop = crop or (None if is_bounded else _crop_of_orbit(stage, points))
    if crop is None:
        frame = upright._replace(centre=np.median(points, 0), scale=1 / distance)
        stray = 0 if is_bounded else _STRAY_SHARE
        limit, seen = _FARTHEST, np.quantile(frame.points(points), [stray, 1 - stray], axis=0)
    else:
        frame, limit, boxed = upright, crop, upright.points(points)
        boxed = boxed[np.abs(boxed).max(1) < crop] if (np.abs(boxed).max(1) < crop).any() else boxed
        seen = np.quantile(boxed, [_STRAY_SHARE / 10, 1 - _STRAY_SHARE / 10], axis=0)
    low, high = np.sinh(np.arcsinh(seen) + np.array([[-_MARGIN], [_MARGIN]])).clip(-limit, limit)
    return Region(frame, low, high, contracted=True), crop is not None


def without_scraps(warped: Surface, region: Region) -> Surface:
    """An orbit's box cuts bits off far things. Only pieces that are large, or reach into the subject's box, stay."""
    pieces, is_inside = warped.pieces(), np.abs(region.unwarp(warped.vertices)).max(1) < 1
    is_large = warped.piece_sizes() > _LARGE_SHARE * len(pieces)
    return warped.only(is_large | np.isin(pieces, pieces[is_inside[warped.faces[:, 0]]]))


def _crop_of_orbit(stage: Stage, points: Points) -> float | None:
    """A walk round a room can look like an orbit, but shows little in its middle."""
    if stage.subject is None:
        return None
    centre = stage.centre.numpy()
    reach = _ORBIT_REACH * np.median(np.linalg.norm(stage.poses[:, :, 3].numpy() - centre, axis=1))
    if np.median(np.linalg.norm(points - centre, axis=1)) > reach:
        return None
    holding = np.quantile(np.abs(stage.to_upright().points(points)).max(1), _ORBIT_SHARE)
    return max(float(min(holding, reach / stage.radius)), 1.0)
