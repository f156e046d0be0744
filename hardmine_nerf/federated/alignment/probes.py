"""A small field that a client trains alone, and how well another client's photos agree with it."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from hardmine_nerf.federated.alignment.tiles import Matches, match_tiles
from hardmine_nerf.federated.grid import shape_of, values_of
from hardmine_nerf.federated.wire import codec, messages
from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.interface import Backend, Keep, PixelTable
from hardmine_nerf.ops.reference.marching import to_unit_cube
from hardmine_nerf.ops.reference.pixels import pixel_rays
from hardmine_nerf.radiance.occupancy import FIRST_RESOLUTION
from hardmine_nerf.radiance.renderer import scene_rays
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.settings import SceneSettings
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.learner import Learner
from hardmine_nerf.training.loop import train
from hardmine_nerf.training.parts import Parts
from hardmine_nerf.training.schedule import YOUNG_STEPS

_FIELD = SceneSettings(num_levels=3, log2_hashmap_size=13, max_res=160, hidden_dim=32, colour_layers=1, march_steps=64)
_SAMPLES_PER_STEP = 32_000
_MOST_VIEWS, _SIDE = 16, 64
_VISIBILITY = (12, 12, 12, 54)
"""Cells of the field's cube, and directions from which each was seen: nine on each side of a cube."""
_OCCLUDED_BEYOND = 1.25


class Probe(NamedTuple):
    """As it is sent. It holds no pixel and no pose."""

    space: SceneSpace
    values: bytes
    occupied: bytes
    visibility: bytes

    @property
    def size(self) -> int:
        return len(self.values) + len(self.occupied) + len(self.visibility)


class _Renders(NamedTuple):
    grey: Float[Tensor, "views side side"]
    hits: Bool[Tensor, " rays"]
    depths: Float[Tensor, " rays"]
    visibility: Int[Tensor, " rays"]


class Prober:
    """`table`, `depths` and `space` are in world coordinates."""

    def __init__(self, table: PixelTable, depths: PatchDepths | None, space: SceneSpace, backend: Backend) -> None:
        scene, mining = Scene(_FIELD, space, backend, 0), MiningSettings(samples_per_step=_SAMPLES_PER_STEP)
        learner = Learner(Parts.around(scene, len(table.poses)), table.to(backend.device), mining, 0, depths)
        train(learner, Budget(YOUNG_STEPS))
        self._backend, self._rays = backend, [part.to(backend.device) for part in _thumbnail_rays(table)]
        self._own = self._renders(scene)
        visibility = torch.zeros(_VISIBILITY, dtype=torch.bool)
        visibility.view(-1)[self._own.visibility[self._own.hits]] = True
        values = codec.encode_finely(shape_of(scene.field.layout), values_of(scene.field).copy())
        occupied = scene.grid.densities >= scene.grid.threshold
        self.probe = Probe(space, values, messages.write_cells(occupied), messages.write_cells(visibility))

    def compare(self, other: Probe) -> Matches:
        """Looks for tiles of the other's renders in its own, where the other has seen that part from this side."""
        theirs = self._renders(self._scene_of(other))
        seen = messages.read_cells(other.visibility, *_VISIBILITY).view(-1)[theirs.visibility]
        in_sight = ~self._own.hits | (theirs.depths < _OCCLUDED_BEYOND * self._own.depths)
        return match_tiles(theirs.grey, self._own.grey, (theirs.hits & seen & in_sight).view_as(theirs.grey))

    def _scene_of(self, probe: Probe) -> Scene:
        scene = Scene(_FIELD, probe.space, self._backend, 0)
        values = values_of(scene.field)
        for part in values:
            part.zero_()
        messages.read(probe.values, shape_of(scene.field.layout)).add_to(values)
        scene.grid.densities.copy_(messages.read_cells(probe.occupied, *(FIRST_RESOLUTION,) * 3))
        scene.grid.threshold = 1.0
        return scene

    def _renders(self, scene: Scene) -> _Renders:
        origins, directions = self._rays
        rays = scene_rays(scene.space, scene.preset.near, origins, directions, None, None)
        colours, opacities, depths, _ = scene.backend.composite(scene.trace(rays, Keep.NOTHING, scene.step_size))
        points = to_unit_cube(scene.space.contracted, rays.origins + depths[:, None] * rays.directions)
        x, y, z = (points * _VISIBILITY[0]).long().T
        visibility = ((z * _VISIBILITY[1] + y) * _VISIBILITY[2] + x) * _VISIBILITY[3] + _direction_bins(directions)
        grey = (colours.mean(1) + 1 - opacities).view(-1, _SIDE, _SIDE)
        return _Renders(*(each.cpu() for each in (grey, opacities > 0.5, depths * scene.space.radius, visibility)))


def _thumbnail_rays(table: PixelTable) -> tuple[Tensor, Tensor]:
    count, ticks = len(table.poses), (torch.arange(_SIDE) + 0.5) / _SIDE
    views = torch.linspace(0, count - 1, min(count, _MOST_VIEWS)).round().long().repeat_interleave(_SIDE**2)
    down, across = torch.cartesian_prod(ticks, ticks).repeat(len(views) // _SIDE**2, 1).T
    widths, heights = table.lenses[views, 3:].T
    return pixel_rays(table, views, across * (widths - 1), down * (heights - 1))


def _direction_bins(directions: Float[Tensor, "rays 3"]) -> Int[Tensor, " rays"]:
    axes = directions.abs().argmax(1, keepdim=True)
    main, *others = directions.gather(1, (axes + torch.arange(3, device=axes.device)) % 3).T
    first, second = ((1.5 + 1.5 * each / main.abs()).long().clamp(0, 2) for each in others)
    return ((2 * axes[:, 0] + (main > 0)) * 3 + first) * 3 + second
