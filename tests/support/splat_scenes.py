"""Generated splats with cameras, for the page."""

import math

import torch

from hardmine_nerf.export.splat_scene import SplatScene
from hardmine_nerf.geometry.staging import Stage, looking_at
from hardmine_nerf.ops.splats.interface import HARMONIC_0, PinholeCamera, Splats
from hardmine_nerf.ops.splats.render import render_splats

UP, ORIGIN = torch.tensor([0.0, 1, 0]).double(), torch.zeros(3).double()
WALL = -1.2
"""Its z."""


def plain_splats(means, sigma, colour):
    count = len(means)
    harmonics = ((torch.tensor(colour) - 0.5) / HARMONIC_0).expand(count, 1, 3)
    quats = torch.tensor([1.0, 0, 0, 0]).expand(count, 4)
    return Splats(means, torch.full((count, 3), math.log(sigma)), quats, torch.full((count,), 3.0), harmonics)


def sheet(axis, place, colour, reach=4.0, side=40):
    line = torch.linspace(-reach, reach, side)
    means = torch.cat([torch.full((side * side, 1), place), torch.cartesian_prod(line, line)], 1).roll(axis, 1)
    splats = plain_splats(means, 1.4 * reach / side, colour)
    splats.log_scales[:, axis] -= 2
    return splats


def random_splats(count, coefficients=9):
    """Needles and discs with strong harmonics. A tenth lie up to 10,000 times as far as the cameras."""
    generator = torch.Generator().manual_seed(0)
    means, scales, quats, opacities, harmonics = (
        torch.randn(count, *shape, generator=generator) for shape in ((3,), (3,), (4,), (), (coefficients, 3))
    )
    far = torch.where(torch.arange(count) % 10 == 0, torch.logspace(1.2, 4.5, count), 1)[:, None]
    means = torch.where(far > 1, torch.nn.functional.normalize(means, dim=1), 0.5 * means.clamp(-2, 2))
    harmonics[:, 1:] *= 0.2
    return Splats(means * far, 0.6 * scales + (0.04 * far).log(), quats, opacities, harmonics)


def direction(azimuth, elevation=20):
    azimuth, elevation = math.radians(azimuth), math.radians(elevation)
    level = math.cos(elevation)
    return torch.tensor([level * math.sin(azimuth), math.sin(elevation), level * math.cos(azimuth)]).double()


def circled(splats, positions, name="scene"):
    stage = Stage.of(torch.stack([looking_at(position, ORIGIN, UP) for position in positions]))
    return SplatScene(splats, stage._replace(up=UP), *stage.opening_view(3), name, (0.2, 0.4, 1.0))


def cloud(name="scene", arc=180):
    return circled(random_splats(1500), [3 * direction(azimuth) for azimuth in range(-arc, arc + 1, 15)], name)


def cup_by_a_wall():
    """A red cup on a grey floor. Whoever filmed it had to come close on the side of the blue wall."""
    turns, heights = torch.cartesian_prod(torch.arange(30) * math.pi / 15, torch.linspace(-0.3, 0.3, 12)).T
    cup = plain_splats(torch.stack([0.3 * turns.cos(), heights, 0.3 * turns.sin()], 1), 0.04, (1.0, 0, 0))
    splats = Splats.join([cup, sheet(1, -0.35, (0.5, 0.5, 0.5)), sheet(2, WALL, (0, 0, 0.6))])
    backs = [direction(azimuth) for azimuth in range(0, 360, 10)]
    return circled(splats, [back * min(3, (WALL + 0.15) / min(float(back[2]), -1e-9)) for back in backs])


def room():
    """Four walls of four colours, 3 from the middle, filmed outwards from a circle of radius 1."""
    walls = ((2, -3.0, (1.0, 0, 0)), (0, 3.0, (0, 1.0, 0)), (2, 3.0, (0, 0, 1.0)), (0, -3.0, (1.0, 1, 0)))
    aims = [direction(azimuth, 0) for azimuth in range(0, 360, 20)]
    stage = Stage.of(torch.stack([looking_at(aim, 2 * aim, UP) for aim in aims]))
    splats = Splats.join([sheet(*wall, reach=3.0, side=20) for wall in walls])
    return SplatScene(splats, stage, direction(180, 0), 3 * direction(180, 0), "room", (0.0, 0.0, 0.0))


def rasterised(scene, width, height, position=None):
    pose = looking_at(scene.position if position is None else position, scene.target, scene.stage.up)
    focal = min(width, height) / 2 / scene.stage.tan_half_fov
    image = render_splats(scene.splats, PinholeCamera(pose, focal, focal, width / 2, height / 2, width, height))
    return (image.colours + (1 - image.opacities[..., None]) * torch.tensor(scene.background)).clamp(0, 1).numpy()
