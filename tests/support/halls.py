"""Photos of the inside of a box, whose true depths are known."""

import bare
import numpy as np
import torch

from hardmine_nerf.geometry.points import PointCloud, SeenPoints

WIDTH, HEIGHT = 160, 112
_TILES = torch.rand(61, 61, 61, 3, generator=torch.Generator().manual_seed(0))


def pose(position, target, up=(0, 0, 1)):
    position, target, up = (torch.tensor(each, dtype=torch.float32) for each in (position, target, up))
    back = torch.nn.functional.normalize(position - target, dim=0)
    right = torch.nn.functional.normalize(torch.linalg.cross(up, back), dim=0)
    return torch.stack([right, torch.linalg.cross(back, right), back, position], 1)


class Hall:
    """Its walls have tiles of random colours, `tile` wide. With `contrast` 0 they are blank."""

    def __init__(self, poses, low, high, tile, contrast=1.0):
        self.poses, self.walls = torch.stack(poses), torch.tensor([low, high], dtype=torch.float32)
        self.lens = bare.pinhole_lens(WIDTH, HEIGHT, 120)
        blank = bare.table_of(self.poses, self.lens, [np.zeros((HEIGHT, WIDTH, 4), np.uint8)] * len(poses))
        self.images, self._surfaces = [], []
        for view in range(len(poses)):
            origins, directions = bare.view_rays(blank, view)
            surfaces = origins + self.distances(origins, directions)[:, None] * directions
            colours = 0.5 + contrast * (_TILES[tuple((surfaces / tile + 0.37).floor().long().T % 61)] - 0.5)
            rgba = torch.cat([colours, torch.ones(len(colours), 1)], 1).view(HEIGHT, WIDTH, 4)
            self.images.append((rgba * 255).byte().numpy())
            self._surfaces.append(
                surfaces[torch.randperm(len(surfaces), generator=torch.Generator().manual_seed(view))]
            )
        self.table = bare.table_of(self.poses, self.lens, self.images)

    def distances(self, origins, directions):
        return ((self.walls[:, None] - origins) / (directions + 1e-12)).amax(0).amin(1)

    def points(self, a_view=60, tracks=True, more=()):
        """`more` are in no track."""
        positions = torch.cat([*(each[:a_view] for each in self._surfaces), torch.as_tensor(more).view(-1, 3)])
        cloud, own = PointCloud(positions), torch.arange(a_view)
        return [SeenPoints(cloud, own + view * a_view if tracks else None) for view in range(len(self.poses))]


def room(contrast=1.0, views=16):
    """From a small circle in the middle, looking outwards."""
    turns = np.linspace(0, 2 * np.pi, views, endpoint=False)
    poses = [pose((0.7 * np.cos(a), 0.7 * np.sin(a), 1.5), (9 * np.cos(a), 9 * np.sin(a), 1)) for a in turns]
    return Hall(poses, (-4, -3, 0), (4, 3, 3), 0.25, contrast)


def forward_facing(contrast=1.0):
    poses = [pose((x, 0, z), (x, 9, z)) for x in (-0.9, -0.3, 0.3, 0.9) for z in (1, 1.5, 2)]
    return Hall(poses, (-20, -1, -20), (20, 6, 20), 0.4, contrast)


def survey(contrast=1.0):
    poses = [pose((x, y, 30), (x, y, 0), up=(0, 1, 0)) for x in range(0, 120, 12) for y in range(0, 36, 12)]
    return Hall(poses, (-999, -999, 0), (999, 999, 99), 2.0, contrast)


def drive(contrast=1.0):
    return Hall([pose((0, y, 2), (0, y + 1, 2)) for y in range(40)], (-5, -9, 0), (5, 70, 9), 0.8, contrast)
