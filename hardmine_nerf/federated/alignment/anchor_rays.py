"""Refines a client's frame by what the anchors show, and not by where their cameras stand.

Each reconstruction trades focal length against distance in its own way, so cameras that coincide leave the scenes
some pixels apart.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from hardmine_nerf.captures.record import Frame, SparsePoints
from hardmine_nerf.geometry.poses import Similarity

_SIDE, _FEWEST_RAYS = 8, 20
_NEAR_COSINE = np.cos(np.radians(4))
_USUAL_RESIDUAL, _PRIOR_WEIGHT = 2e-3, 0.03
"""In radians; and the weight that holds what the rays leave open, such as the distance of a far scene."""


class Anchor(NamedTuple):
    """A shared photo, as one reconstruction has it. The rays are those of a grid of its pixels."""

    pose: Float[np.ndarray, "3 4"]
    directions: Float[np.ndarray, "rays 3"]
    distances: Float[np.ndarray, " rays"]
    """NaN where no sparse point is near."""

    @staticmethod
    def of(frame: Frame, points: SparsePoints | None) -> "Anchor":
        pixels = (np.indices((_SIDE, _SIDE)).reshape(2, -1).T + 0.5) / _SIDE * frame.camera.size
        directions, distances = _unit(frame.camera.directions(pixels) @ frame.pose[:, :3].T), np.full(_SIDE**2, np.nan)
        if points is not None:
            seen = points.positions if points.seen is None else points.positions[points.seen.get(frame.name, [])]
            if len(offsets := seen[:: len(seen) // 20_000 + 1] - frame.pose[:, 3]):
                cosines = directions @ _unit(offsets).T
                near = cosines.max(1) > _NEAR_COSINE
                distances[near] = np.linalg.norm(offsets[cosines.argmax(1)[near]], axis=1)
        return Anchor(frame.pose, directions, distances)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self)


def along_rays(placement: Similarity, own: list[Anchor], common: list[Anchor]) -> Similarity:
    """Minimises a robust reprojection error, in angles, of the client's points in the common frame's cameras."""
    points = np.concatenate([each.pose[:, 3] + each.distances[:, None] * each.directions for each in own])
    origins = np.repeat([each.pose[:, 3] for each in common], _SIDE**2, 0)
    rays = np.stack([placement.points(points), origins, np.concatenate([each.directions for each in common])])
    points, origins, directions = rays[:, np.isfinite(rays).all((0, 2))]
    if len(points) < _FEWEST_RAYS:
        return placement
    middle, reach = np.median(points, 0), np.median(np.linalg.norm(points - origins, axis=1))

    def moved(change: np.ndarray) -> Similarity:
        rotation, scale = Rotation.from_rotvec(change[:3]).as_matrix(), float(np.exp(change[6]))
        return Similarity(rotation, middle - rotation.T @ (middle + reach * change[3:6]) / scale, scale)

    def residuals(change: np.ndarray) -> np.ndarray:
        return np.append(_unit(moved(change).points(points) - origins) - directions, _PRIOR_WEIGHT * change)

    fitted = least_squares(residuals, np.zeros(7), loss="soft_l1", f_scale=_USUAL_RESIDUAL)
    rotation, centre, scale = moved(fitted.x)
    centre = placement.centre + placement.rotation.T @ centre / placement.scale
    return Similarity(rotation @ placement.rotation, centre, scale * placement.scale)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30)
