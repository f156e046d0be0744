"""Where a page's eye may go, as the training cameras tell. common/filmed.js keeps it there."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from scipy.sparse.csgraph import minimum_spanning_tree
from torch import Tensor
from torch.nn.functional import normalize

from hardmine_nerf.export.page.template import ORBIT_HELP, WALK_HELP, Poster
from hardmine_nerf.geometry.staging import Stage, Vector, looking_at

Points = Float[Tensor, "points 3"]
SquareRenderer = Callable[[Tensor, float, int], tuple[np.ndarray, np.ndarray]]
"""From a pose, a focal length and a side in pixels, to colours and depths. A depth is 0 where nothing is met."""

_MOST_CAMERAS, _MOST_PROBES = 512, 48
_LEAST_AIM = 0.95
"""Cameras that face a scene from one side hold its middle within this cosine of their axes."""
_CLOSE_UP, _LEAST_ARC, _APPROACH = 0.7, math.radians(40), 2.5
"""They came in if, close-ups aside, they span less than this arc, and ended so many times nearer than they began."""
_ORBIT_FREE, _ORBIT_GIVE = math.radians(12), math.radians(16)
_WHOLE_ORBIT = 270
"""In degrees."""
_LOOK_FREE, _LOOK_GIVE = math.radians(20), math.radians(20)
_WALK_FREE, _WALK_GIVE = 0.1, 0.12
"""In distances to what the opening view shows."""
_AHEAD = 0.5
"""One may walk this share of the way to what a camera saw."""


class Navigation(NamedTuple):
    stage: Stage
    position: Vector
    target: Vector
    render: SquareRenderer
    is_alone: bool = False
    """A subject without its surroundings turns freely, if it was filmed from all sides."""

    @property
    def walks(self) -> bool:
        """Whether the cameras look all about, or came in from one side as through a door."""
        offsets = self.stage.poses[:, :, 3] - self.target
        distances, aims = offsets.norm(dim=1), torch.cosine_similarity(offsets, self.stage.poses[:, :, 2])
        outer = normalize(_thinned(offsets[distances >= _CLOSE_UP * distances.median()], _MOST_CAMERAS), dim=1)
        is_narrow = (outer @ outer.T).min() > math.cos(_LEAST_ARC)
        came_in = is_narrow and distances.quantile(0.9) > _APPROACH * distances.quantile(0.1)
        return bool(came_in or (self.stage.subject is None and aims.quantile(0.2) < _LEAST_AIM))

    @property
    def help_text(self) -> str:
        return WALK_HELP if self.walks else ORBIT_HELP

    def poster(self, side: int, span: float) -> Poster:
        pose = looking_at(self.position, self.target, self.stage.up)
        return Poster(self.render(pose, side / 2 / span / self.stage.tan_half_fov, side)[0], span)

    def settings(self) -> dict[str, Any]:
        """The opening view counts as a camera."""
        stage, offset = self.stage, self.position - self.target
        poses = torch.cat(
            [looking_at(self.position, self.target, stage.up)[None], _thinned(stage.poses, _MOST_CAMERAS)]
        )
        opening: dict[str, Any] = {"position": self.position.tolist(), "target": self.target.tolist()}
        opening |= {"up": stage.up.tolist(), "tanHalfFov": stage.tan_half_fov}
        if self.walks:
            places, distance = torch.cat([poses[:, :, 3], self._places_ahead(poses)]), float(offset.norm())
            return opening | {
                "directions": _region(poses[:, :, 2], _LOOK_FREE, _LOOK_GIVE, on_sphere=True),
                "places": _region(places, _WALK_FREE * distance, _WALK_GIVE * distance),
            }
        offsets = poses[:, :, 3] - self.target
        free = math.pi if self.is_alone and (stage.orbit_degrees() or 0) > _WHOLE_ORBIT else _ORBIT_FREE
        return opening | {
            "directions": _region(normalize(offsets, dim=1), free, _ORBIT_GIVE, on_sphere=True),
            "cameras": _listed(poses[:, :, 3]),
            "radius": float(offsets.norm(dim=1).median()) * math.sin(math.atan(stage.tan_half_fov)),
        }

    def _places_ahead(self, poses: Float[Tensor, "views 3 4"]) -> Points:
        """The space that a camera saw through is empty too."""
        places = []
        for pose in _thinned(poses, _MOST_PROBES):
            depths = self.render(pose, 16 / self.stage.tan_half_fov, 16)[1]
            depth = float(np.quantile(depths[depths > 0], 0.1)) if depths.any() else 0.0
            places.append(
                pose[:, 3] - _AHEAD * min(depth, 2 * float((self.position - self.target).norm())) * pose[:, 2]
            )
        return torch.stack(places)


def _thinned(views: Tensor, most: int) -> Tensor:
    return views[:: -(-len(views) // most)]


def _listed(points: Points) -> list[list[float]]:
    return [[float(f"{each:.6g}") for each in point] for point in points.tolist()]


def _region(points: Points, free: float, give: float, on_sphere: bool = False) -> dict[str, Any]:
    """What lies within `free` of the points, or of the shortest paths that join them all: someone went that way."""
    # SciPy takes a distance that is nearly 0 for no edge.
    tree = minimum_spanning_tree(torch.cdist(points, points).numpy() + 1).tocoo()
    trail = [points]
    for one, other, length in zip(tree.row, tree.col, tree.data - 1, strict=True):
        shares = torch.linspace(0, 1, min(math.ceil(length / free), 100) + 1, dtype=points.dtype)[1:-1, None]
        trail.append(points[one].lerp(points[other], shares))
    joined = torch.cat(trail)
    return {"points": _listed(normalize(joined, dim=1) if on_sphere else joined), "free": free, "give": give}
