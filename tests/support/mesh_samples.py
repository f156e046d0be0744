"""The generated figurine as a source of meshes, with the ray tracer in the place of a trained field."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import torch
from exported import HEADER

from hardmine_nerf.demo import figurine
from hardmine_nerf.export.formats.interface import SceneOptions
from hardmine_nerf.export.frames import Frame
from hardmine_nerf.export.mesh.making import make_mesh
from hardmine_nerf.export.mesh.views import views_without_photos
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.staging import Stage
from hardmine_nerf.geometry.subject import Plane, Subject
from hardmine_nerf.geometry.training_cameras import pinhole_rays

POSES = torch.from_numpy(np.stack(figurine.filmed_poses(14))[:, :3])
VIEWS = views_without_photos(POSES, torch.full((len(POSES), 2), 0.35), len(POSES))


def paint(points):
    """Red tells x, green y and blue z."""
    return (points / 3 + 0.5).clip(0, 1)


class TracedField:
    """Each view's depths are scaled by a factor of its own, within `disagreement`."""

    header, stage = HEADER, Stage.of(POSES, 0.35)

    def __init__(self, disagreement=0.0):
        self._world, self._disagreement = figurine.figurine_on_table(), disagreement

    def render(self, pose, intrinsics, width, height, quantile=None):
        origins, rays = (
            each.numpy() for each in pinhole_rays(pose, torch.from_numpy(intrinsics), width, range(height))
        )
        lengths = np.linalg.norm(rays, axis=1)
        depths = self._world.cast(origins.T, rays.T / lengths)[0] / lengths
        opacities = np.isfinite(depths).astype(np.float32)
        depths = np.nan_to_num(depths, posinf=0) * np.float32(1 + self._disagreement * np.sin(99 * origins[0, 0]))
        colours = np.where(opacities[:, None], paint(origins + depths[:, None] * rays), np.float32(1))
        return Frame(*(each.reshape(height, width, *each.shape[1:]) for each in (colours, depths, opacities)))


def true_subject():
    to_cells, shape = (
        Similarity(np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]), np.array([-1.1, 0.7, -0.8]), 30),
        (70, 58, 43),
    )
    centres = to_cells.inverse().points(np.indices(shape).reshape(3, -1).T)
    solid = (figurine.surface_near(centres)[0] < 0.04).reshape(shape)
    return Subject(to_cells, solid, solid, solid, Plane(np.array([0, 0, 1.0]), figurine.TABLE))


def traced_source(subject=None):
    field = TracedField()
    return SimpleNamespace(
        method=None,
        options=SceneOptions(),
        field=lambda: field,
        subject=lambda: subject,
        to_upright=field.stage.to_upright,
        mesh=cache(lambda options: make_mesh(field, VIEWS, subject, options)),
    )
