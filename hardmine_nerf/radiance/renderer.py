"""Pictures of a scene. Rendering changes no state."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.ops.interface import Keep, Rays
from hardmine_nerf.ops.reference.marching import to_unit_cube
from hardmine_nerf.radiance.scene import Scene

_STEP_SHARE = 0.5
"""Training averages over random offsets of its samples; a picture makes up for that with finer steps."""
_VISIBLE = 0.05
_TETRAHEDRON = ((1.0, 1.0, 1.0), (1.0, -1.0, -1.0), (-1.0, 1.0, -1.0), (-1.0, -1.0, 1.0))


class Picture(NamedTuple):
    colours: Float[Tensor, "rays 3"]
    """Over black."""
    opacities: Float[Tensor, " rays"]
    depths: Float[Tensor, " rays"]
    """In world units along the ray. A ray that meets nothing is given the scene's far side."""
    normals: Float[Tensor, "rays 3"]
    """Of unit length, or zero where nothing is seen."""
    positions: Float[Tensor, "rays 3"]
    """Of the points at those depths, in the field's unit cube."""
    evaluated: int


@torch.no_grad()
def render(
    scene: Scene, origins: Tensor, directions: Tensor, nears: Tensor | None = None, fars: Tensor | None = None
) -> Picture:
    """Takes rays in world coordinates; directions need not be of unit length."""
    space, radius = scene.space, scene.space.radius
    origins, directions = space.to_scene(origins.float()), torch.nn.functional.normalize(directions.float(), dim=1)
    halves = torch.full_like(origins[:, 0], 0.5)
    rays = Rays(
        origins,
        directions,
        torch.full_like(halves, scene.recipe.near) if nears is None else nears.float() / radius,
        torch.full_like(halves, torch.inf) if fars is None else fars.float() / radius,
        halves,
    )
    samples = scene.trace(rays, Keep.NOTHING, scene.step * _STEP_SHARE)
    colours, opacities, depths = scene.backend.composite(samples)
    seen = opacities > _VISIBLE
    depths = depths.where(seen, origins.norm(dim=1) + 3**0.5)
    points = origins + depths[:, None] * directions
    normals, hits = torch.zeros_like(points), seen.nonzero()[:, 0]
    normals[hits] = _normals(scene, points[hits])
    evaluated = int(samples.evaluated) + len(_TETRAHEDRON) * len(hits)
    return Picture(colours, opacities, depths * radius, normals, to_unit_cube(space.contracted, points), evaluated)


def _normals(scene: Scene, points: Float[Tensor, "points 3"]) -> Float[Tensor, "points 3"]:
    """Differences across a marching step: the hash grid's exact gradient is mostly noise."""
    corners = points.new_tensor(_TETRAHEDRON)
    reach = scene.step * points.abs().amax(1).clamp(min=1)
    probes = to_unit_cube(scene.space.contracted, points[:, None] + reach[:, None, None] * corners)
    log_densities = scene.backend.log_density(scene.field_params(), probes.view(-1, 3))
    return torch.nn.functional.normalize(-log_densities.view(-1, len(corners)) @ corners, dim=1)
