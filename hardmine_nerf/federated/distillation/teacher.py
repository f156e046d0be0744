"""A client's scene file, placed in the coordinator's world, and the pictures that it gives."""

import io
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor
from torch.nn.functional import normalize, pad

from hardmine_nerf.export.frames import FieldRenderer
from hardmine_nerf.export.scene_file import SceneFile, read_scene
from hardmine_nerf.federated.distillation.views import FileViews
from hardmine_nerf.geometry.pixel_table import Lens, Photo
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.ops.interface import PATCH, Backend
from hardmine_nerf.radiance.scene import MIN_TRANSMITTANCE
from hardmine_nerf.settings import InputError

_RAYS_PER_CHUNK = 1 << 15
_DEPTH_SPAN = (0.1, 0.9)
"""Quantiles of a patch's depths, which leave out a speck in the air."""


class Picture(NamedTuple):
    rgba: UInt8[Tensor, "height width 4"]
    spans: Float[Tensor, "2 down across"]
    """The near and the far distance of each patch's surfaces, or NaN."""


class Teacher(NamedTuple):
    file: SceneFile
    views: FileViews
    to_world: Similarity
    """From the file's scene."""

    @staticmethod
    def of(file: SceneFile, name: str, placement: Similarity = Similarity()) -> "Teacher":  # noqa: B008
        """`placement` takes its capture's coordinates to the world's. `name` is for the errors."""
        try:
            axes = file.poses[..., :3]
            if not torch.allclose(axes.mT @ axes, torch.eye(3), atol=0.2):
                raise ValueError("its cameras' axes must be at right angles")
            return Teacher(file, FileViews.of_file(file), file.header.to_scene.inverse().then(placement))
        except ValueError as error:
            raise InputError(f"{name} is damaged ({error})") from error

    @staticmethod
    def of_bytes(upload: bytes, name: str, placement: Similarity = Similarity()) -> "Teacher":  # noqa: B008
        return Teacher.of(read_scene(io.BytesIO(upload), name), name, placement)

    def poses(self) -> Float[Tensor, "views 3 4"]:
        return torch.from_numpy(self.to_world.poses(self.file.poses.double().numpy())).float()

    def lens(self, view: int, width: int, height: int) -> Lens:
        origins, directions = self.views.lattices[view].split(3, 2)
        return Lens(width, height, origins * self.to_world.scale, directions)

    def photo(self, view: int, picture: Picture) -> Photo:
        usable = self.views.usable(view, picture.rgba.shape[1], picture.rgba.shape[0])
        if self.file.header.contracted and not self.file.photos:
            # An exported file has no masks. Where it shows nothing, one most likely lay, and others may see something.
            usable &= picture.rgba[..., 3] >= 128
        return Photo(picture.rgba.numpy(), usable.numpy())


class Hits(NamedTuple):
    colours: Float[Tensor, "rays 3"]
    """With straight alpha, at the client's mean exposure."""
    opacities: Float[Tensor, " rays"]
    distances: Float[Tensor, " rays"]
    """In world units. NaN where a ray meets little."""
    samples: int


class TeacherField:
    """It takes the memory of a whole table, so the coordinator holds one at a time."""

    def __init__(self, teacher: Teacher, backend: Backend) -> None:
        self.teacher, self._device, self._poses = teacher, backend.device, teacher.poses()
        self._renderer = FieldRenderer(teacher.file, backend=backend)

    def cast(self, origins: Float[Tensor, "rays 3"], directions: Float[Tensor, "rays 3"]) -> Hits:
        """Takes world coordinates."""
        rotation, centre, scale = self.teacher.to_world
        turn = torch.from_numpy(np.asarray(rotation)).float()
        rays = origins @ turn / scale + torch.from_numpy(centre).float(), directions @ turn
        parts, samples = [], 0
        for chunk in zip(*(each.to(self._device).split(_RAYS_PER_CHUNK) for each in rays), strict=True):
            colours, opacities, distances, weights = self._renderer.trace(*chunk)
            parts.append(torch.column_stack([colours, opacities, distances]).cpu())
            samples += int(weights.count_nonzero())
        colours, opacities, distances = torch.cat(parts).nan_to_num_(0, 0, 0).split([3, 1, 1], 1)
        return Hits(
            colours / opacities.clamp(min=1e-6),
            (opacities[:, 0] / (1 - MIN_TRANSMITTANCE)).clamp(max=1),  # Marching stops short of full opacity.
            (distances * scale).where(opacities > 0.5, torch.nan)[:, 0],
            samples,
        )

    def rays(self, view: int, width: int, height: int) -> tuple[Tensor, Tensor, Bool[Tensor, "height width"]]:
        """The origins and unit directions of a view's usable pixels, and which those are."""
        views, pose = self.teacher.views, self._poses[view]
        usable = views.usable(view, width, height)
        origins, directions = views.rays(view, width, height)[usable].split(3, 1)
        origins = self.teacher.to_world.scale * origins @ pose[:, :3].T + pose[:, 3]
        return origins, normalize(directions @ pose[:, :3].T, dim=1), usable

    def picture(self, view: int, width: int, height: int) -> Picture:
        """At its photo's exposure."""
        origins, directions, usable = self.rays(view, width, height)
        rgba, distances = torch.zeros(height, width, 4, dtype=torch.uint8), torch.full((height, width), torch.nan)
        if len(origins):
            hits = self.cast(origins, directions)
            values = torch.column_stack([hits.colours * self.teacher.views.log_gains[view].exp(), hits.opacities])
            rgba[usable], distances[usable] = (255 * values).round_().clamp_(0, 255).byte(), hits.distances
        # Every other row and column tells as much.
        padded = pad(distances, (0, -width % PATCH, 0, -height % PATCH), value=torch.nan)[::2, ::2]
        patches = padded.unfold(0, PATCH // 2, PATCH // 2).unfold(1, PATCH // 2, PATCH // 2).flatten(2)
        return Picture(rgba, patches.nanquantile(torch.tensor(_DEPTH_SPAN), dim=2))
