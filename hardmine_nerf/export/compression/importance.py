"""How much the pictures depend on each row of the table. It is found by rendering, and needs no photo."""

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.geometry.cameras import camera_spacing
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.ops.interface import Keep, Rays, Regularisers, Targets
from hardmine_nerf.ops.reference.field import corners
from hardmine_nerf.radiance.renderer import scene_rays
from hardmine_nerf.radiance.scene import Scene

_SAMPLES_PER_ROW, _SAMPLES_PER_BATCH, _FEWEST_BATCHES = 1.5, 100_000, 12
_KEPT_SHARE = 0.5
_FLOOR = 0.02
"""Of a level's mean. Empty space has no gradient, but it would fill with fog if its rows were dropped."""


def row_importance(scene: Scene, training_cameras: TrainingCameras) -> Float[Tensor, " rows"]:
    """The diagonal of the Fisher matrix: the mean square of each row's gradient, under errors of random sign."""
    backend, field, chance = scene.backend, scene.field_params(), torch.Generator().manual_seed(0)
    importance, count = field.table.new_zeros(len(field.table)), 2048
    batches = max(round(_SAMPLES_PER_ROW * len(importance) / _SAMPLES_PER_BATCH), _FEWEST_BATCHES)
    for batch in range(batches):
        samples = scene.trace(_random_rays(scene, training_cameras, count, chance), Keep.ENCODINGS, scene.step_size)
        # Errors beyond the Huber loss's bend all have the same slope.
        pixels = (255 * torch.randint(2, (count, 4), generator=chance)).byte().index_fill_(1, torch.tensor(3), 255)
        targets = (pixels, torch.rand(count, 3, generator=chance), torch.full((count,), count**0.5))
        targets_there = Targets(*(part.to(backend.device) for part in targets))
        scores = backend.score(samples, targets_there, scene.step_size, Regularisers(0.0, 0.0))
        total = samples.total()
        selection = backend.select_by_chance(scores.norms, None, _KEPT_SHARE * total, batch)
        selection = selection._replace(factors=selection.factors.sqrt())  # It is the square that must be unbiased.
        gradient = backend.backward(field, samples, scores.gradients, selection, False).table
        for rows, values, listed in zip(gradient.rows, gradient.values, gradient.counts.tolist(), strict=True):
            importance.index_add_(0, rows[:listed].long(), values[:listed].square() @ values.new_ones(4))
        count = min(max(round(count * _SAMPLES_PER_BATCH / max(total, 1)), 256), 1 << 16)
    importance = importance.nan_to_num_(0, 0).cpu() / batches
    read = _read_rows(scene)
    for level in field.layout.levels:
        own = slice(level.first_row, level.first_row + level.rows)
        importance[own] += _FLOOR * importance[own].sum() / read[own].sum().clamp(min=1) * read[own]
    return importance


def _random_rays(scene: Scene, training_cameras: TrainingCameras, count: int, chance: torch.Generator) -> Rays:
    """From about the cameras, and a little wider than their photos."""
    views = torch.randint(len(training_cameras.poses), (count,), generator=chance)
    poses, spacing = training_cameras.poses[views].float(), camera_spacing(training_cameras.poses.float())
    across = 1.05 * (2 * torch.rand(count, 2, generator=chance) - 1) * training_cameras.tan_half_fovs[views]
    directions = (poses[..., :3] @ torch.cat([across, -torch.ones(count, 1)], 1)[..., None])[..., 0]
    shake = min(spacing / 3, 0.05 * scene.space.radius) * torch.randn(count, 3, generator=chance)
    rays = scene_rays(scene.space, scene.preset.near, poses[..., 3] + shake, directions, None, None)
    rays = rays._replace(offsets=torch.rand(count, generator=chance))
    return Rays(*(part.to(scene.backend.device) for part in rays))


def _read_rows(scene: Scene) -> Tensor:
    """Those that an occupied cell reads. Every row of a hashed level is taken to be one."""
    layout, grid = scene.field.layout, scene.grid
    read = torch.zeros(layout.table_rows, dtype=torch.bool)
    centres = ((grid.densities.cpu() >= grid.threshold).nonzero().flip(1) + 0.5) / len(grid.densities)
    for level in layout.levels[: scene.active_levels]:
        if level.side:
            for chunk in centres.split(1 << 16):
                read[corners(level, chunk)[0].flatten()] = True
        else:
            read[level.first_row : level.first_row + level.rows] = True
    return read
