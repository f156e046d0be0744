"""A radiance field with its space and occupancy grid: all that rendering needs."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.ops.interface import Backend, FieldParams, Keep, Marching, Rays, Samples
from hardmine_nerf.radiance.field import HashField
from hardmine_nerf.radiance.occupancy import OccupancyGrid
from hardmine_nerf.radiance.settings import Preset, SceneSettings, field_layout
from hardmine_nerf.settings import InputError

MIN_TRANSMITTANCE = 1e-2
_FAINT_SHARE = 0.3
"""A sample is dropped if its density is below this share of the one that keeps a cell occupied."""
_LAYOUT_SETTINGS = ("num_levels", "log2_hashmap_size", "max_res", "hidden_dim", "colour_layers")


class Scene(nn.Module):
    """A checkpoint brings its own space and preset, so that it outlives a change of defaults."""

    def __init__(self, settings: SceneSettings, space: SceneSpace, backend: Backend, seed: int) -> None:
        super().__init__()
        self.settings, self.space, self.backend = settings, space, backend
        self.preset = settings.preset(space, backend.device.type == "cuda")
        self.field = HashField(field_layout(self.preset), torch.Generator().manual_seed(seed))
        self.grid = OccupancyGrid()
        # Training starts coarser than this.
        self.active_levels, self.step_size = self.preset.num_levels, 2 / self.preset.march_steps

    @property
    def render_step_size(self) -> float:
        return self.step_size * self.preset.render_step_share

    def field_params(self) -> FieldParams:
        return self.field.params(self.active_levels)

    def with_values(self, table: Tensor, dense_values: Tensor, grid: OccupancyGrid) -> "Scene":
        """The same scene around other parameters, which are not copied."""
        other = copy.copy(self)
        other._modules = {"field": self.field.with_values(table, dense_values), "grid": grid}
        return other

    def marching(self, step_size: float) -> Marching:
        return Marching(self.space.contracted, step_size, _FAINT_SHARE * self.grid.threshold, MIN_TRANSMITTANCE)

    def trace(self, rays: Rays, keep: Keep, step_size: float) -> Samples:
        occupancy = self.grid.packed(self.backend)
        return self.backend.trace(self.field_params(), occupancy, self.marching(step_size), rays, keep)

    def get_extra_state(self) -> dict[str, Any]:
        state = {"space": self.space._asdict(), "recipe": self.preset._asdict()}
        return {**state, "active_levels": self.active_levels, "step": self.step_size}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Torch calls this before it loads the field."""
        saved, overrides = Preset(**state["recipe"]), self.settings.overrides()
        for name in _LAYOUT_SETTINGS:
            if overrides.get(name, getattr(saved, name)) != getattr(saved, name):
                flag = f"--pipeline.model.{name.replace('_', '-')}"
                raise InputError(
                    f"The checkpoint was trained with {flag} {getattr(saved, name)}, not {overrides[name]}"
                )
        self.space, self.preset = SceneSpace(**state["space"]), saved._replace(**overrides)  # type: ignore[arg-type]
        self.active_levels, self.step_size = state["active_levels"], state["step"]
        if field_layout(self.preset) != self.field.layout:
            self.field.resize(field_layout(self.preset))
