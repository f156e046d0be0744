"""A field's first surfaces, as the search for a subject asks for them."""

import numpy as np
import torch

from hardmine_nerf.geometry.subject.depth_views import Caster
from hardmine_nerf.radiance.renderer import render
from hardmine_nerf.radiance.scene import Scene


def field_caster(scene: Scene) -> Caster:
    def cast(origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
        rays = torch.from_numpy(directions).float().to(scene.backend.device)
        _, opacities, depths, *_ = render(scene, rays.new_tensor(origin).expand_as(rays), rays)
        return depths.where(opacities > 0.5, torch.inf).cpu().numpy()

    return cast
