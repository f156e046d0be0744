"""Pictures of a scene. Rendering changes no state."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.ops.interface import Keep, Rays, Rendering
from hardmine_nerf.ops.reference.marching import to_unit_cube
from hardmine_nerf.radiance.scene import Scene

_VISIBLE = 0.05
_TETRAHEDRON = ((1.0, 1.0, 1.0), (1.0, -1.0, -1.0), (-1.0, 1.0, -1.0), (-1.0, -1.0, 1.0))


class RenderOutputs(NamedTuple):
    colours: Float[Tensor, "rays 3"]
    """Over black."""
    opacities: Float[Tensor, " rays"]
    depths: Float[Tensor, " rays"]
    """In world units along the ray. A ray that meets nothing is given the scene's far side."""
    # These add a third to a picture's time, so they are found on demand, before the field next changes.
    normals: Callable[[], Float[Tensor, "rays 3"]]
    """Of unit length, or zero where nothing is seen."""
    positions: Callable[[], Float[Tensor, "rays 3"]]
    """Of the points at those depths, in the field's unit cube."""


@torch.no_grad()
def render(
    scene: Scene, origins: Tensor, directions: Tensor, nears: Tensor | None = None, fars: Tensor | None = None
) -> RenderOutputs:
    """Takes rays in world coordinates; directions need not be of unit length."""
    rays = scene_rays(scene.space, scene.preset.near, origins, directions, nears, fars)
    rendering = scene.backend.composite(scene.trace(rays, Keep.NOTHING, scene.render_step_size))
    log_density = partial(scene.backend.log_density, scene.field_params())
    return finish_outputs(scene.space, rays, rendering, log_density, scene.step_size)


def scene_rays(
    space: SceneSpace, near: float, origins: Tensor, directions: Tensor, nears: Tensor | None, fars: Tensor | None
) -> Rays:
    """`near` is in scene radii, and stands in for missing `nears`."""
    halves = torch.full_like(origins[:, 0], 0.5, dtype=torch.float32)
    return Rays(
        space.to_scene(origins.float()),
        torch.nn.functional.normalize(directions.float(), dim=1),
        torch.full_like(halves, near) if nears is None else nears.float() / space.radius,
        torch.full_like(halves, torch.inf) if fars is None else fars.float() / space.radius,
        halves,
    )


def finish_outputs(
    space: SceneSpace, rays: Rays, rendering: Rendering, log_density: Callable[[Tensor], Tensor], step_size: float
) -> RenderOutputs:
    colours, opacities, depths, _ = rendering
    seen = opacities > _VISIBLE
    depths = depths.where(seen, rays.origins.norm(dim=1) + 3**0.5)
    points = rays.origins + depths[:, None] * rays.directions
    normals = partial(_normals, space.contracted, points, seen, log_density, step_size)
    positions = partial(to_unit_cube, space.contracted, points)
    return RenderOutputs(colours, opacities, depths * space.radius, normals, positions)


@torch.no_grad()
def _normals(
    contracted: bool, points: Tensor, seen: Tensor, log_density: Callable[[Tensor], Tensor], step_size: float
) -> Tensor:
    """Differences of the density across a step: a hash grid's exact gradient is mostly noise."""
    hits, corners = seen.nonzero()[:, 0], points.new_tensor(_TETRAHEDRON)
    surface = points.index_select(0, hits)
    reach = step_size * surface.abs().amax(1).clamp(min=1)
    probes = to_unit_cube(contracted, surface[:, None] + reach[:, None, None] * corners)
    gradients = log_density(probes.view(-1, 3)).view(-1, len(corners)) @ corners
    return torch.zeros_like(points).index_copy_(0, hits, torch.nn.functional.normalize(-gradients, dim=1))
