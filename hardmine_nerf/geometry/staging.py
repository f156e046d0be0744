"""How to show a scene, as its cameras tell: which way is up, what the subject is, and where to stand."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from hardmine_nerf.geometry.cameras import circles_a_subject, find_focus, stray_cameras

Poses = Float[Tensor, "views 3 4"]
Vector = Float[Tensor, "3"]

_PULL_TO_MEAN_UP = 0.01
_USUAL_ROLL = 0.1
_CANCELLED = 0.5
_STEEP = 0.95
_WHOLE_ORBIT = 0.25
"""The most that the cameras' level directions then have in common."""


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
    poses: Poses
    """Without strays."""
    up: Vector
    subject: Vector | None
    """The point that the cameras circle, if they do."""

    @staticmethod
    def of(poses: Poses) -> "Stage":
        poses = poses.cpu().double()
        poses = poses[~stray_cameras(poses)]
        return Stage(poses, upward(poses), find_focus(poses)[0] if circles_a_subject(poses) else None)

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
