"""Makes a scene file of a trained scene."""

import numpy as np
import torch

from hardmine_nerf.export.compression.importance import row_importance
from hardmine_nerf.export.compression.quantising import Grading, QuantisedTable, quantise
from hardmine_nerf.export.scene_file import MAX_ROWS, MAX_VIEWS, Header, SceneFile
from hardmine_nerf.geometry.cameras import stray_cameras
from hardmine_nerf.geometry.staging import Stage
from hardmine_nerf.geometry.training_cameras import TrainingCameras, pinhole_rays
from hardmine_nerf.ops.backends import limited_torch_threads
from hardmine_nerf.radiance.pictures import stage_of
from hardmine_nerf.radiance.renderer import render
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.settings import InputError

_SPARE_SHARE = 0.04
"""The size is estimated on a sample of the rows, and for an ideal code."""


def pack(
    scene: Scene,
    training_cameras: TrainingCameras,
    most_bytes: int,
    trained: Grading | None = None,
    stage: Stage | None = None,
) -> SceneFile:
    """A table that was `trained` through a grading keeps it, if that fits. A missing `stage` is found by rendering."""
    layout, table = scene.field.layout, scene.field.table.detach().cpu()
    if layout.table_rows > MAX_ROWS:
        raise InputError(f"This field has {layout.table_rows:,} rows, and a scene file holds at most {MAX_ROWS:,}")
    require_finite(scene)
    packed = file_around(scene, training_cameras, stage or stage_of(scene, training_cameras))
    if trained is not None:
        graded = packed._replace(table=trained.applied_to(layout, table))
        if len(graded.to_bytes()) <= most_bytes:
            return graded
    with limited_torch_threads(scene.backend.name):
        importance = row_importance(scene, training_cameras)
    least = len(packed.to_bytes())
    room = (1 - _SPARE_SHARE) * (most_bytes - least)
    for _ in range(4 if room > 0 else 0):
        packed = packed._replace(table=quantise(layout, table, importance, room))
        if (size := len(packed.to_bytes())) <= most_bytes:
            return packed
        room *= (1 - _SPARE_SHARE) * (most_bytes - least) / (size - least)
    raise InputError(f"--megabytes is too small for this scene: all but its table takes {least / 1e6:.3f} MB")


def require_finite(scene: Scene) -> None:
    if not all(part.isfinite().all() for part in scene.field.parameters()):
        raise InputError("This field has values that are not finite, so its training diverged")


def file_around(scene: Scene, training_cameras: TrainingCameras, stage: Stage) -> SceneFile:
    """Every row of its table is left out. `stage` is in the field's world."""
    grades = torch.zeros(scene.field.layout.table_rows, dtype=torch.uint8)
    table = QuantisedTable(grades, torch.ones(scene.field.layout.num_levels, 3), torch.zeros(0, 4, dtype=torch.int8))
    space = scene.space
    stage = stage.moved(space.from_world())
    with limited_torch_threads(scene.backend.name):
        header = _header(scene, training_cameras, stage)
    occupied = scene.grid.densities.cpu() >= scene.grid.threshold
    kept = (~stray_cameras(training_cameras.poses.cpu())).nonzero()[:, 0]
    kept = kept[:: -(-len(kept) // MAX_VIEWS)]
    poses = torch.from_numpy(space.from_world().poses(training_cameras.poses.cpu().double().numpy())).float()
    cameras = poses[kept], training_cameras.tan_half_fovs.cpu()[kept]
    return SceneFile(header, table, scene.field.weights.detach().cpu().half().float(), occupied, *cameras)


def _header(scene: Scene, training_cameras: TrainingCameras, stage: Stage) -> Header:
    space, layout, (rotation, centre, scale) = scene.space, scene.field.layout, training_cameras.placement
    position, target = stage.opening_view(_distance_shown(scene, stage.opening_camera(), stage.tan_half_fov))
    marching = scene.marching(scene.render_step_size)
    return Header(
        name="scene",
        **{size: getattr(layout, size) for size in layout.__dataclass_fields__},
        contracted=space.contracted,
        step_size=marching.step_size,
        near=scene.preset.near,
        min_density=marching.min_density,
        rotation=rotation.tolist(),
        centre=(centre + rotation.T @ np.array(space.centre) / scale).tolist(),
        scale=scale / space.radius,
        background=tuple(training_cameras.background.tolist()),
        up=tuple(stage.up.tolist()),
        position=tuple(position.tolist()),
        target=tuple(target.tolist()),
        ground=stage.ground,
        slope=stage.tan_half_fov,
    )


def _distance_shown(scene: Scene, pose: torch.Tensor, tan_half_fov: float) -> float:
    """The median over the middle of the picture, in scene radii."""
    space, focal = scene.space, 16 / tan_half_fov
    origins, directions = pinhole_rays(pose, torch.tensor([[focal, 0, 8], [0, focal, 8]]), 16, range(16))
    origins = origins * space.radius + torch.tensor(space.centre)
    depths = render(scene, origins.to(scene.backend.device), directions.to(scene.backend.device)).depths
    return max(float(depths.median()) / space.radius, 1e-3)
