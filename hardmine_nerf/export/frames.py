"""Renders a field, in scene coordinates."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from hardmine_nerf.export.scene_file import SceneFile
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.geometry.staging import Stage, looking_at
from hardmine_nerf.geometry.training_cameras import pinhole_rays
from hardmine_nerf.ops.backends import choose_backend, limited_torch_threads
from hardmine_nerf.ops.interface import Backend, FieldParams, Keep, Marching, Rendering, Samples
from hardmine_nerf.ops.layout import FEATURES
from hardmine_nerf.ops.memory import table_zeros
from hardmine_nerf.radiance.renderer import scene_rays
from hardmine_nerf.radiance.scene import MIN_TRANSMITTANCE, Scene

_RAYS_PER_CHUNK = 1 << 15


class Frame(NamedTuple):
    colour: Float[np.ndarray, "height width 3"]
    """From 0 to 1, over the scene's background."""
    depth: Float[np.ndarray, "height width"]
    """Along the optical axis, where half of the opacity is reached. 0 where nothing is met."""
    opacity: Float[np.ndarray, "height width"]


class FieldRenderer:
    def __init__(self, file: SceneFile, trained: Scene | None = None, backend: Backend | None = None) -> None:
        """The `trained` scene that the file was made of lends its exact values."""
        self._file, self.header, header, layout = file, file.header, file.header, file.header.layout
        if trained is None:
            self._backend = backend = backend or choose_backend("auto", _warn, like=layout, trains=False)
            table = file.table.values(layout, table_zeros(layout.table_rows, FEATURES)).to(backend.device)
            self._field = FieldParams(layout, table, file.mlp_params.to(backend.device), layout.num_levels)
        else:
            self._backend = backend = trained.backend
            self._field = trained.field_params()
        self._occupancy = backend.pack_occupancy(file.occupied.float().to(backend.device), 0.5)
        self._marching = Marching(header.contracted, header.step_size, header.min_density, MIN_TRANSMITTANCE)

    @cached_property
    def stage(self) -> Stage:
        return self._file.stage()

    def opening_pose(self) -> Tensor:
        header = self.header
        return looking_at(*torch.tensor([header.position, header.target, header.up], dtype=torch.float64))

    def render(
        self, pose: Tensor, intrinsics: np.ndarray, width: int, height: int, quantile: float | None = None
    ) -> Frame:
        """With a `quantile`, the depth is where that share of the opacity is reached, between the samples too."""
        header, backend, bands, rows = self.header, self._backend, [], max(_RAYS_PER_CHUNK // width, 1)
        with limited_torch_threads(backend.name):
            for top in range(0, height, rows):
                band = pinhole_rays(pose, torch.from_numpy(intrinsics), width, range(height)[top : top + rows])
                origins, directions = (part.to(backend.device) for part in band)
                colours, opacities, distances, _ = self.trace(origins, directions, quantile)
                colours = (colours + (1 - opacities[:, None]) * colours.new_tensor(header.background)).clamp(0, 1)
                bands.append((colours.cpu(), (distances / directions.norm(dim=1)).cpu(), opacities.cpu()))
        return Frame(*(torch.cat(parts).unflatten(0, (height, width)).numpy() for parts in zip(*bands, strict=True)))

    def cast(self, origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Each ray's colour, and the distance to its first surface or infinity."""
        rays = torch.from_numpy(directions).float().to(self._backend.device)
        with limited_torch_threads(self._backend.name):
            colours, opacities, distances, _ = self.trace(rays.new_tensor(origin).expand_as(rays), rays)
        return torch.column_stack([colours, distances.where(opacities > 0.5, torch.inf)]).cpu().numpy()

    def trace(self, origins: Tensor, directions: Tensor, quantile: float | None = None) -> Rendering:
        unit, backend = SceneSpace((0, 0, 0), 1, self.header.contracted), self._backend
        rays = scene_rays(unit, self.header.near, origins, directions, None, None)
        samples = backend.trace(self._field, self._occupancy, self._marching, rays, Keep.NOTHING)
        rendering = backend.composite(samples)
        if quantile is None or not (total := samples.total()):
            return rendering
        return rendering._replace(depths=_quantile_depths(samples, rendering.weights[:total], quantile))


def _quantile_depths(samples: Samples, weights: Float[Tensor, " samples"], quantile: float) -> Float[Tensor, " rays"]:
    """Each sample's weight is spread evenly over its step."""
    sums, (starts, counts) = pad(weights.double().cumsum(0), (1, 0)), samples.packed_info.long().T
    wanted = sums[starts].lerp(sums[starts + counts], quantile)
    at = (torch.searchsorted(sums, wanted) - 1).clamp(0, len(weights) - 1)
    within = ((wanted - sums[at]) / weights[at].clamp(min=1e-9)).clamp(0, 1).float() - 0.5
    return (samples.distances[at] + within * samples.deltas[at]) * (counts > 0)


def intrinsics_of(tan_half_fov: float, width: int, height: int) -> Float[np.ndarray, "3 3"]:
    """The field of view is across the shorter side."""
    focal = min(width, height) / 2 / tan_half_fov
    return np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])


def _warn(line: str) -> None:
    if not line.startswith("Backend"):
        print(line)
