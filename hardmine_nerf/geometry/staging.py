"""Where a scene stands: up, the ground, the subject's box, and where the cameras were."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import normalize

from hardmine_nerf.geometry.cameras import circles_a_subject, find_focus, stray_cameras
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.space import SceneSpace

Poses = Float[Tensor, "views 3 4"]
Vector = Float[Tensor, "3"]

_PULL_TO_MEAN_UP = 0.01
_USUAL_ROLL = 0.1
_CANCELLED = 0.5
_STEEP = 0.95
_WHOLE_ORBIT = 0.25
"""The most that the cameras' level directions then have in common."""
_WIDEST_TAN_HALF_FOV = 1.0
_GROUND_SHARE, _GROUND_THICKNESS, _MOST_TILT = 0.15, 1 / 80, math.radians(8)
"""The ground holds this share of the surfaces in the subject's box, to within this many of the box's radii."""


def upward(poses: Poses) -> Vector:
    """People tilt a camera, but hold it level. So up is across all the cameras' right vectors."""
    rights, mean_up, mean_back = poses[:, :, 0], poses[:, :, 1].mean(0), poses[:, :, 2].mean(0)
    # Over a survey, the up vectors cancel and the cameras look down.
    is_survey = mean_up.norm() < _CANCELLED * mean_back.norm()
    guess = up = normalize((mean_back if is_survey else mean_up) + 1e-6, dim=0)
    for _ in range(4):
        trust = 1 / (1 + (rights @ up / _USUAL_ROLL) ** 2)
        spread = (rights.T * trust) @ rights / trust.sum() - _PULL_TO_MEAN_UP * guess.outer(guess)
        up = torch.linalg.eigh(spread).eigenvectors[:, 0]
    return up if up @ guess > 0 else -up


def level_axes(up: Vector, towards: Vector) -> Float[Tensor, "3 3"]:
    """Its rows are right, up, and the horizontal direction nearest to `towards`."""
    if torch.linalg.cross(up, towards).norm() < 1e-4 * towards.norm() or not towards.any():
        towards = torch.eye(3, dtype=up.dtype)[up.abs().argmin()]
    right = normalize(torch.linalg.cross(up, towards), dim=0)
    return torch.stack([right, up, torch.linalg.cross(right, up)])


def looking_at(position: Vector, target: Vector, up: Vector) -> Float[Tensor, "3 4"]:
    back = normalize(position - target, dim=0)
    right = level_axes(up, back)[0]
    return torch.stack([right, torch.linalg.cross(back, right), back, position], 1)


class Stage(NamedTuple):
    """All in one frame, in float64."""

    poses: Poses
    """The training cameras, without strays. Camera to world, with x right, y up and z backward."""
    tan_half_fov: float
    """Of a usual photo, across its shorter side."""
    up: Vector
    subject: Vector | None
    """The point that the cameras circle, if they do."""
    centre: Vector
    radius: float
    """These two are the subject's box: what most photos of an orbit hold whole, or else the field's inner cube."""
    ground: float | None = None
    """Its height along `up`, where `standing_on` found one."""

    @staticmethod
    def of(poses: Poses, tan_half_fov: float = 0.5, space: SceneSpace | None = None) -> "Stage":
        """Without a `space`, the inner cube is [-1, 1]^3 of an unbounded scene. The photos are taken to be upright."""
        poses, space = poses.cpu().double(), space or SceneSpace((0, 0, 0), 1, contracted=True)
        poses, tan_half_fov = poses[~stray_cameras(poses)], min(tan_half_fov, _WIDEST_TAN_HALF_FOV)
        subject = find_focus(poses)[0] if circles_a_subject(poses) else None
        centre, radius = poses.new_tensor(space.centre), space.radius
        if space.contracted and subject is not None:
            centre, radius = subject, float((poses[:, :, 3] - subject).norm(dim=1).median()) * tan_half_fov
        return Stage(poses, tan_half_fov, upward(poses), subject, centre, radius)

    def standing_on(
        self, surfaces: Float[Tensor, "points 3"], levels: bool = True, smooth: Bool[Tensor, " points"] | None = None
    ) -> "Stage":
        """Cameras give up only to a few degrees. A floor or a table that is nearly level gives it better.

        It is found by RANSAC (Fischler and Bolles 1981) among the points below the cameras. Without `levels`, up
        is known, and only the ground's height is taken. Points that aren't `smooth` may be haze, and are no ground.
        """
        inside = ((surfaces - self.centre).abs().amax(1) < self.radius).nonzero()[:, 0]
        inside = inside[:: len(inside) // 4000 + 1]
        least = max(_GROUND_SHARE * len(inside), 20)
        points = surfaces[inside if smooth is None else inside[smooth[inside]]]
        points = points[points @ self.up < (self.poses[:, :, 3] @ self.up).median()]
        if len(points) < least:
            return self
        first, second, third = points[torch.randint(len(points), (3, 2000), generator=torch.Generator().manual_seed(0))]
        normals = normalize(torch.linalg.cross(second - first, third - first), dim=1)
        level = (normals @ self.up).abs() > math.cos(_MOST_TILT)
        heights = normals[level] @ points.T - (normals * first).sum(1, keepdim=True)[level]
        inliers = heights.abs() < _GROUND_THICKNESS * self.radius
        if not level.any() or inliers.sum(1).max() < least:
            return self
        ground = points[inliers[inliers.sum(1).argmax()]]
        normal = torch.linalg.eigh(ground.T.cov()).eigenvectors[:, 0]
        up = normal if normal @ self.up > 0 else -normal
        if up @ self.up <= math.cos(_MOST_TILT):
            return self
        up = up if levels else self.up
        return self._replace(up=up, ground=float(ground.mean(0) @ up))

    def to_upright(self) -> Similarity:
        """To the frame in which the subject's box is [-1, 1]^3, y is up, and the opening view looks from +z."""
        position, target = self.opening_view(self.radius)
        return Similarity(level_axes(self.up, position - target).numpy(), self.centre.numpy(), 1 / self.radius)

    def moved(self, move: Similarity) -> "Stage":
        def point(position: Vector) -> Vector:
            return torch.from_numpy(move.points(position.numpy()))

        up = torch.from_numpy(move.rotation) @ self.up
        return self._replace(
            poses=torch.from_numpy(move.poses(self.poses.numpy())),
            up=up,
            subject=None if self.subject is None else point(self.subject),
            centre=point(self.centre),
            radius=self.radius * move.scale,
            ground=None if self.ground is None else float(point(self.ground * self.up) @ up),
        )

    def orbit_degrees(self) -> float | None:
        """How far the cameras go round their subject, if they have one: a whole turn less the widest gap."""
        if self.subject is None:
            return None
        offsets = self.poses[:, :, 3] - self.subject
        right, _, back = level_axes(self.up, offsets[0]) @ offsets.T
        angles = torch.atan2(right, back).rad2deg().sort().values
        return 360 - float(angles.diff(append=angles[:1] + 360).max())

    def opening_camera(self) -> Float[Tensor, "3 4"]:
        """The most usual one. Of an orbit, that is a little above the subject, and in the middle of its arc.

        A whole orbit has no middle, and people start to film at their subject's front.
        """
        positions, backs = self.poses[:, :, 3], self.poses[:, :, 2]
        offsets = positions - positions.mean(0)
        oddness = offsets.norm(dim=1) / offsets.norm(dim=1).mean().clamp(min=1e-12) - 2 * backs @ backs.mean(0)
        if self.subject is not None:
            distances = (positions - self.subject).norm(dim=1)
            level = backs - (backs @ self.up)[:, None] * self.up
            oddness = 2 * (distances / distances.quantile(0.7)).log().abs() + (backs @ self.up - 0.45).abs()
            oddness -= level @ (level.mean(0) + level[0] * (level.mean(0).norm() < _WHOLE_ORBIT))
        return self.poses[oddness.argmin()]

    def opening_view(self, distance: float) -> tuple[Vector, Vector]:
        """A position and a target. `distance` is that of what the opening camera shows, if it has no subject."""
        pose = self.opening_camera()
        position = pose[:, 3]
        target = position - distance * pose[:, 2] if self.subject is None else self.subject
        back, reach = normalize(position - target, dim=0), (position - target).norm()
        if (height := float(back @ self.up)) > _STEEP:  # Straight down has no upright picture to orbit from.
            level = level_axes(self.up, -pose[:, 1] if height > 0.999 else back)[2]
            position = target + reach * (_STEEP * self.up + math.sqrt(1 - _STEEP**2) * level)
        return position, target
