"""Sets up and scores runs without Nerfstudio, for the scripts that must or may do without it."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import torch

from hardmine_nerf.captures.views import View, load_views, read_views
from hardmine_nerf.geometry.measured_depths import DepthMap
from hardmine_nerf.geometry.points import SeenPoints
from hardmine_nerf.geometry.space import SceneSpace, locate_scene
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.backends import limited_torch_threads
from hardmine_nerf.ops.interface import Backend, PixelTable
from hardmine_nerf.ops.reference.pixels import pixel_rays
from hardmine_nerf.radiance.metrics import mse_to_psnr
from hardmine_nerf.radiance.renderer import render
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.settings import SceneSettings
from hardmine_nerf.training.learner import Learner
from hardmine_nerf.training.parts import Parts

_RAYS_PER_CHUNK = 1 << 15


def read_splits(scene: Path) -> tuple[list[View], list[View]]:
    """A Blender scene's training and test views. Of any other capture, every eighth view is held back."""
    views = read_views(scene)
    if (scene / "transforms_test.json").exists():
        return views, read_views(scene, "test")
    return [view for index, view in enumerate(views) if index % 8], views[::8]


def new_learner(
    table: PixelTable,
    backend: Backend,
    mining: MiningSettings,
    seed: int = 42,
    space: SceneSpace | None = None,
    points: list[SeenPoints] | None = None,
    settings: SceneSettings | None = None,
    maps: Sequence[DepthMap | None] = (),
) -> Learner:
    fitted, depths = locate_scene(table, points, maps=maps)
    scene = Scene(settings or SceneSettings(), space or fitted, backend, seed)
    return Learner(Parts.around(scene, len(table.poses)), table.to(backend.device), mining, seed, depths)


class Scorer:
    """PSNR over white as ns-eval takes it, on every `stride`-th row and column."""

    def __init__(self, views: list[View], stride: int = 1) -> None:
        self.pictures = []
        for view in views:
            rgba, usable = view.file.read()
            grid = torch.cartesian_prod(*(torch.arange(stride // 2, side, stride) for side in rgba.shape[:2]))
            rows, columns = (grid if usable is None else grid[torch.from_numpy(usable)[tuple(grid.T)]]).T
            rgb, alpha = (torch.from_numpy(rgba)[rows, columns] / 255).split([3, 1], 1)
            rays = pixel_rays(load_views([view]), torch.zeros_like(rows), columns, rows)
            self.pictures.append((*rays, rgb * alpha + 1 - alpha))

    def __call__(self, scene: Scene) -> float:
        scores = []
        with limited_torch_threads(scene.backend.name):
            for picture in self.pictures:
                error = 0.0
                chunks = (part.to(scene.backend.device).split(_RAYS_PER_CHUNK) for part in picture)
                for origins, directions, truth in zip(*chunks, strict=True):
                    colours, opacities, *_ = render(scene, origins, directions)
                    error += float(((colours + 1 - opacities[:, None]).clamp(0, 1) - truth).square().sum())
                scores.append(mse_to_psnr(float(error) / picture[2].numel()))
        return statistics.fmean(scores)
