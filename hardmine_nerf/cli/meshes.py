"""A scene's mesh for the exports, from its run's photos if they are still there."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from hardmine_nerf.cli.splats import open_photos
from hardmine_nerf.cli.trained_runs import TrainedRun
from hardmine_nerf.export.frames import FieldRenderer
from hardmine_nerf.export.mesh.settings import MeshOptions
from hardmine_nerf.export.mesh.views import View, views_of_cameras, views_of_photos, views_without_photos
from hardmine_nerf.geometry.subject import Subject
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.settings import InputError

if TYPE_CHECKING:
    from hardmine_nerf.export.mesh.making import Mesh

_SUBJECT_VIEWS, _SCENE_VIEWS = 64, 256


def mesh_of_run(
    run: TrainedRun, config: Path, field: FieldRenderer, subject: Subject | None, options: MeshOptions
) -> Mesh:
    count = _SUBJECT_VIEWS if subject else _SCENE_VIEWS
    if photos := open_photos(run, config, "The mesh is painted")[0]:
        return _mesh(field, views_of_photos(photos, run.scene, count), subject, options)
    return _mesh(field, views_of_cameras(run.training_cameras, run.scene.space, count), subject, options)


def mesh_of_file(field: FieldRenderer, cameras: TrainingCameras, options: MeshOptions) -> Mesh:
    return _mesh(field, views_without_photos(cameras.poses, cameras.tan_half_fovs, _SCENE_VIEWS), None, options)


def _mesh(field: FieldRenderer, views: list[View], subject: Subject | None, options: MeshOptions) -> Mesh:
    try:
        from hardmine_nerf.export.mesh.making import make_mesh
    except ImportError as error:
        raise InputError(f"A mesh needs open3d ({error}). `hardmine-nerf doctor` says what to install") from error

    return make_mesh(field, views, subject, options)
