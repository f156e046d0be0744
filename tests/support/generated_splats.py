"""Random splats around the origin, and a camera among them whose picture is no whole number of tiles."""

import math

import torch
from scipy.spatial.transform import Rotation

from hardmine_nerf.ops.splats.interface import PinholeCamera, Splats

_TURN = torch.from_numpy(Rotation.from_rotvec([0.3, -0.5, 0.2]).as_matrix()).float()
CAMERA = PinholeCamera(torch.cat([_TURN, 2.5 * _TURN[:, 2:]], 1), 60, 55, 36, 20.5, 75, 45, near=0.2)


def random_splats(count, degree, size, seed=0):
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(count, *shape, generator=generator)

    means = normal(3) * (count > 1)
    return Splats(
        means, math.log(size) + 0.7 * normal(3), normal(4), 3 * normal().abs() - 1, normal((degree + 1) ** 2, 3)
    )
