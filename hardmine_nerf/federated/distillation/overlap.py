"""Where two clients saw the same surfaces: how their cameras' colours differ, and whether they agree on the places."""

import math
import time
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import normalize

from hardmine_nerf.federated.distillation.teacher import Hits, Teacher, TeacherField
from hardmine_nerf.ops.interface import Backend

_RAYS, _MOST_VIEWS = 6000, 32
_MOST_CAST = 16_000
_SAME_DEPTH, _HIDDEN = 0.04, 0.1
"""In ln(distance)."""
_LEAST_COSINE = 0.3
"""Between two views of a point. From further apart, gloss would pass for exposure."""
_WELL_EXPOSED = (0.06, 0.97)
_FEWEST_SHARED, _ENOUGH_SHARED = 12, 200
_FEWEST_COMPARED, _ALIKE, _UNRELATED = 500, 0.7, 0.25
"""In one frame, the likeness of neighbours is above 0.9, and that of far sides about 0.5."""


class Surfaces(NamedTuple):
    """Some points of what a client's cameras see, in the world."""

    points: Float[Tensor, "points 3"]
    directions: Float[Tensor, "points 3"]
    colours: Float[Tensor, "points 3"]


class Overlap(NamedTuple):
    """What one client's field says of another's surface points, among those that its cameras look at."""

    compared: int
    """Those that nothing hides from it."""
    likeness: float
    """The correlation of their colours with what it shows that way."""
    log_ratio: Float[Tensor, "3"]
    """Of the other's colours to its own, where it has a surface at the same depth."""
    weight: float
    """Of that ratio."""


class Comparison(NamedTuple):
    overlaps: dict[tuple[int, int], Overlap]
    """By the index of the teacher that looks, and of the one whose points it looks at."""
    samples_per_ray: float
    rays_per_second: float


def compare(teachers: list[Teacher], backend: Backend) -> Comparison:
    surfaces, rays, samples, seconds = [], 0, 0, 1e-6
    for teacher in teachers:
        field = TeacherField(teacher, backend)
        start = time.perf_counter()
        origins, directions = _some_rays(field)
        hits = field.cast(origins, directions)
        rays, samples, seconds = rays + len(origins), samples + hits.samples, seconds + time.perf_counter() - start
        solid = hits.opacities > 0.9
        points = origins + hits.distances[:, None] * directions
        surfaces.append(Surfaces(points[solid], directions[solid], hits.colours[solid]))
    overlaps, most = dict[tuple[int, int], Overlap](), _MOST_CAST // max(len(teachers) - 1, 1)
    for one, teacher in enumerate(teachers if len(teachers) > 1 else ()):
        field = TeacherField(teacher, backend)
        overlaps |= {(one, other): _overlap(field, each, most) for other, each in enumerate(surfaces) if other != one}
    return Comparison(overlaps, samples / max(rays, 1), rays / seconds)


def client_log_gains(count: int, overlaps: dict[tuple[int, int], Overlap]) -> Float[Tensor, "clients 3"]:
    """Each one's exposure and white balance, by weighted least squares over the pairs.

    The field's colours may change with the view, so it would learn a difference between sides before its gains did.
    """
    system, sums = 1e-2 * torch.eye(count), torch.zeros(count, 3)
    for (one, other), each in overlaps.items():
        row = torch.eye(count)[other] - torch.eye(count)[one]
        system += each.weight * row.outer(row)
        sums += each.weight * row.outer(each.log_ratio)
    return torch.linalg.solve(system, sums)


def contradicting_clients(count: int, overlaps: dict[tuple[int, int], Overlap]) -> list[int]:
    """A group whose colours have nothing to do with the others', where they look at the same places.

    The check before training finds a frame that is a little wrong. It has no details to match in one that is far off.
    """
    compared, likeness = np.zeros((2, count, count))
    for pair, each in overlaps.items():
        compared[pair], likeness[pair] = each.compared, each.likeness
    groups, labels = connected_components((compared >= _ENOUGH_SHARED) & (likeness > _ALIKE), directed=False)
    for label in sorted(range(groups), key=lambda each: ((labels == each).sum(), -each))[:-1]:
        across = compared * ((labels == label)[:, None] != (labels == label))
        if across.sum() >= _FEWEST_COMPARED and np.average(likeness, weights=across) < _UNRELATED:
            return np.flatnonzero(labels == label).tolist()
    return []


def _some_rays(field: TeacherField) -> tuple[Tensor, Tensor]:
    count = len(field.teacher.file.poses)
    views = range(0, count, -(-count // _MOST_VIEWS))
    side = round(math.sqrt(_RAYS / len(views)))
    origins, directions, _ = zip(*(field.rays(view, side, side) for view in views), strict=True)
    return torch.cat(origins), torch.cat(directions)


def _overlap(field: TeacherField, other: Surfaces, most: int) -> Overlap:
    """Each point is looked at from the camera that sees it most as the other client did."""
    poses, tans = field.teacher.poses(), field.teacher.views.tan_half_fovs()
    every = -(-len(poses) // (2 * _MOST_VIEWS))
    poses, tans = poses[::every], tans[::every]
    offsets = other.points - poses[:, None, :, 3]
    local = offsets @ poses[..., :3]
    in_view = (local[..., :2].abs() < -local[..., 2:] * tans[:, None]).all(2)
    cosines, views = (normalize(offsets, dim=2) * other.directions).sum(2).where(in_view, -2).max(0)
    chosen = (cosines > -2).nonzero()[:, 0]
    if len(chosen) == 0:
        return Overlap(0, 0.0, torch.zeros(3), 0.0)
    chosen = chosen[:: -(-len(chosen) // most)]
    offsets = offsets[views[chosen], chosen]
    hits = field.cast(poses[views[chosen], :, 3], normalize(offsets, dim=1))
    beyond = (hits.distances / offsets.norm(dim=1)).log()
    solid, theirs = hits.opacities > 0.9, other.colours[chosen]
    in_sight = solid & (beyond > -_HIDDEN) & (cosines[chosen] > 0)
    one, two = ((each[in_sight] - each[in_sight].mean(0)).flatten() for each in (theirs, hits.colours))
    likeness = float(torch.cosine_similarity(one, two, dim=0))
    alike = solid & (beyond.abs() < _SAME_DEPTH) & (cosines[chosen] > _LEAST_COSINE)
    return Overlap(int(in_sight.sum()), likeness, *_log_ratio(theirs, hits, alike))


def _log_ratio(theirs: Tensor, own: Hits, alike: Tensor) -> tuple[Tensor, float]:
    both = torch.stack([theirs, own.colours])[:, alike]
    ratios = (both[0] / both[1]).log().where(((both > _WELL_EXPOSED[0]) & (both < _WELL_EXPOSED[1])).all(0), torch.nan)
    count = int(ratios.isfinite().sum(0).min())
    if count < _FEWEST_SHARED:
        return torch.zeros(3), 0.0
    return ratios.nanmedian(0).values, min(count / _ENOUGH_SHARED, 1)
