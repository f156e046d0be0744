"""Where in space the hard samples have lately been, for people to look at."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from hardmine_nerf.ops.interface import Rays, Samples
from hardmine_nerf.ops.reference.marching import to_unit_cube

STEPS_PER_RECORD = 16
_SIDE = 96
_GROWTH = 1.03
"""Each record counts this much more than the one before, which fades old ones without touching the whole grid."""


class HardnessMap(nn.Module):
    """A [z, y, x] histogram over the field's unit cube, in which each sample counts as much as its score."""

    mass: Tensor
    unit: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mass", torch.zeros((_SIDE,) * 3))
        self.register_buffer("unit", torch.ones(()))
        self._typical: tuple[float, float] | None = None

    def record(self, rays: Rays, samples: Samples, norms: Tensor, contracted: bool) -> None:
        hard = (norms > norms.mean()).nonzero()[:, 0]
        owners = samples.ray_indices[hard]
        points = rays.origins[owners] + samples.distances[hard, None] * rays.directions[owners]
        x, y, z = (to_unit_cube(contracted, points) * _SIDE).long().unbind(1)
        self.unit *= _GROWTH
        self.mass.view(-1).index_add_(0, (z * _SIDE + y) * _SIDE + x, norms[hard] * (self.unit / norms.sum()))
        if self.unit > 1e6:
            self.mass.div_(self.unit).masked_fill_(self.mass < 1e-12, 0)
            self.unit.fill_(1)

    def at(self, positions: Float[Tensor, "points 3"]) -> Float[Tensor, " points"]:
        """From 0 to 1; a half is as hard as the cell of the typical hard sample."""
        if self._typical is None or self._typical[0] != float(self.unit):
            shares = self.mass / self.mass.sum().clamp(min=1e-30)
            self._typical = float(self.unit), max(float((shares * self.mass).sum()), 1e-30)
        grid = (2 * positions - 1).view(1, 1, 1, -1, 3)
        mass = torch.nn.functional.grid_sample(self.mass[None, None], grid, align_corners=False).flatten()
        return mass / (mass + self._typical[1])
