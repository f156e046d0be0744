"""Splats that show a wrong axis, order or sign: a coloured, shiny tower on a floor, under a far sky."""

import math

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.staging import Stage, looking_at
from hardmine_nerf.ops.splats.interface import PinholeCamera, Splats
from hardmine_nerf.ops.splats.reference import render_splats

Z = torch.tensor([0, 0, 1.0], dtype=torch.float64)
TILTED = Similarity(Rotation.from_rotvec([0.9, -0.4, 2.0]).as_matrix(), np.array([5.0, -7, 2]), 3.0)


def orbit(first, last, elevation=0.5, count=30):
    angles = torch.linspace(first, last, count, dtype=torch.float64)
    places = torch.stack([angles.cos(), angles.sin(), torch.full_like(angles, math.tan(elevation))], 1)
    return torch.stack([looking_at(3 * each, 0 * Z, Z) for each in places])


def tower(count=600, far=1e5):
    """With z up, and its stage."""
    chance = torch.Generator().manual_seed(0)
    means = 2 * torch.rand(count, 3, generator=chance) - 1
    means[: count // 2, 2] = -0.5
    means[count // 2 :] = means[count // 2 :] * torch.tensor([0.3, 0.2, 0.7]) + 0.2 * Z.float()
    harmonics = 0.15 * torch.randn(count, 9, 3, generator=chance)
    harmonics[:, 0] += 1.2 * means
    log_scales = math.log(2 / count**0.5) + 0.5 * torch.randn(count, 3, generator=chance).clamp(-2, 1)
    means[:12] = far * orbit(0, 5.8, -0.2, 12)[:, :, 3] / 3
    log_scales[:12] = math.log(far / 12)
    quats, logits = torch.randn(count, 4, generator=chance), 1 + torch.randn(count, generator=chance)
    return Splats(means, log_scales, quats, logits, harmonics), Stage.of(orbit(0, 6))


def picture(splats, pose, side=32, render=render_splats):
    """Over black, with a tan of half the field of view of 0.5."""
    camera = PinholeCamera(pose.float(), side, side, side / 2, side / 2, side, side)
    return render(splats._replace(means=splats.means.float()), camera).colours.clamp(0, 1).numpy()


def read_ply(content):
    header, _, body = content.partition(b"end_header\n")
    properties = [line.split()[1:] for line in header.decode().splitlines() if line.startswith("property")]
    rows = np.frombuffer(body, [(name, {"float": "<f4", "double": "<f8"}[kind]) for kind, name in properties])

    def group(*names):
        return torch.from_numpy(np.stack([rows[name] for name in names], 1))

    def numbered(prefix):
        return group(*(f"{prefix}_{index}" for index in range(sum(prefix in name for _, name in properties))))

    harmonics = torch.cat([numbered("f_dc")[:, None], numbered("f_rest").view(len(rows), 3, -1).mT], 1)
    return Splats(group(*"xyz"), numbered("scale"), numbered("rot"), group("opacity")[:, 0], harmonics)
