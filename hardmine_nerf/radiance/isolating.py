"""A field's depths for the search for its subject, and then the field with nothing but that subject."""

import numpy as np
import torch

from hardmine_nerf.geometry.subject import Subject
from hardmine_nerf.geometry.subject.depth_views import Caster
from hardmine_nerf.ops.formulas import MAX_LOG_DENSITY
from hardmine_nerf.ops.interface import Keep, Rays, Samples
from hardmine_nerf.ops.reference.marching import to_unit_cube
from hardmine_nerf.radiance.renderer import render
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.settings import SceneSettings


def field_caster(scene: Scene) -> Caster:
    def cast(origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
        rays = torch.from_numpy(directions).float().to(scene.backend.device)
        colours, opacities, depths, *_ = render(scene, rays.new_tensor(origin).expand_as(rays), rays)
        return torch.column_stack([colours, depths.where(opacities > 0.5, torch.inf)]).cpu().numpy()

    return cast


class IsolatedScene(Scene):
    """It shares the whole scene's parameters, and is only for rendering."""

    def __init__(self, whole: Scene, subject: Subject) -> None:
        super().__init__(SceneSettings.fixed_to(whole.preset), whole.space, whole.backend, 0)
        self.field, self.active_levels, self.step_size = whole.field, whole.active_levels, whole.step_size
        self._subject = subject.moved(whole.space.from_world())
        densities = whole.grid.densities
        centres = torch.from_numpy(self._subject.points_of(self._subject.reach)).to(densities)
        near, half = torch.zeros_like(densities, dtype=torch.bool), self._subject.cell_size / 2
        for corner in torch.cartesian_prod(*[centres.new_tensor([-half, half])] * 3):
            x, y, z = (to_unit_cube(whole.space.contracted, centres + corner) * len(near)).long().unbind(1)
            near[z, y, x] = True
        self.grid.load_state_dict(whole.grid.state_dict())
        self.grid.to(densities.device).restrict_to(near)

    def trace(self, rays: Rays, keep: Keep, step_size: float) -> Samples:
        """The occupancy grid is coarser than the subject's, so the samples beside it are made clear."""
        samples = super().trace(rays, keep, step_size)
        own = samples.without_padding()
        origins, directions = (each.index_select(0, own.ray_indices) for each in (rays.origins, rays.directions))
        inside = self._subject.contains(origins.addcmul_(own.distances[:, None], directions).cpu().numpy())
        own.logits[:, 3].masked_fill_(torch.from_numpy(~inside).to(origins.device), -MAX_LOG_DENSITY)
        return samples
