"""What `hardmine-nerf export` reads: a run, or a `.nerf` file."""

import math
from dataclasses import astuple
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import torch

from hardmine_nerf.cli.meshes import mesh_of_file, mesh_of_run
from hardmine_nerf.cli.splats import open_photos, refined_splats
from hardmine_nerf.cli.trained_runs import open_trained_run
from hardmine_nerf.export.compression.packing import file_around, pack, require_finite
from hardmine_nerf.export.compression.quantised_training import ENSEMBLE_BYTES
from hardmine_nerf.export.formats.interface import SceneOptions, Source
from hardmine_nerf.export.frames import FieldRenderer
from hardmine_nerf.export.mesh.settings import MeshOptions
from hardmine_nerf.export.real_size import to_metres
from hardmine_nerf.export.scene_file import SceneFile, has_scene_ending, read_scene_file
from hardmine_nerf.export.splat_scene import PlacedSplats, SplatScene, in_capture, upright_scene
from hardmine_nerf.geometry.gravity import stood_up
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.staging import Stage
from hardmine_nerf.geometry.subject import Subject
from hardmine_nerf.geometry.subject.finding import find_subject
from hardmine_nerf.geometry.subject.framing import framed
from hardmine_nerf.geometry.surfaces import Surfaces
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.ops.backends import limited_torch_threads
from hardmine_nerf.ops.splats.interface import Splats
from hardmine_nerf.progress import Bar
from hardmine_nerf.radiance.isolating import field_caster
from hardmine_nerf.radiance.pictures import stage_of
from hardmine_nerf.settings import InputError
from hardmine_nerf.splats.settings import SplatSettings

if TYPE_CHECKING:
    from hardmine_nerf.export.mesh.making import Mesh

_USUAL_BYTES = 3_000_000
_LONGER_SIDE = 4 / 3
"""A .nerf file of release 0.2.0 knows only the field of view across its photos' shorter side."""


def open_source(path: Path, options: SceneOptions) -> Source:
    """`path` is a run's config.yml, or a `.nerf` file."""
    return FileSource(path, options) if has_scene_ending(path) else RunSource(path, options)


class RunSource:
    def __init__(self, config: Path, options: SceneOptions) -> None:
        self._config, self.run, self.options = config, open_trained_run(config), options
        if options.up is not None:
            self.run = self.run._replace(training_cameras=self.run.training_cameras._replace(up=options.up))
        if colour := options.background_colour():
            cameras = self.run.training_cameras._replace(background=torch.tensor(colour))
            self.run = self.run._replace(training_cameras=cameras)
        self.method: str | None = self.run.method
        require_finite(self.run.scene)
        self._name = _printable(self.run.name if options.name is None else options.name)
        self._to_scene = self.run.scene.space.from_world()
        self.photos = cache(lambda: open_photos(self.run, config))
        self._splats: dict[tuple, Splats] = {}
        self._mesh = cache(lambda flags: mesh_of_run(self.run, config, self._field, self.subject(), flags))

    def field(self) -> FieldRenderer:
        return self._field

    def subject(self) -> Subject | None:
        return self._subject and self._subject.moved(self._to_scene)

    @cached_property
    def _stage(self) -> Stage:
        """In the field's world."""
        return stage_of(self.run.scene, self.run.training_cameras)

    @cached_property
    def _subject(self) -> Subject | None:
        """In the field's world."""
        scene, cameras = self.run.scene, self.run.training_cameras
        if not self.options.subject:
            return None
        with Bar("Finding the subject") as bar, limited_torch_threads(scene.backend.name):
            bar.show(None)
            return find_subject(field_caster(scene), cameras, self._stage)

    @cached_property
    def _shown_stage(self) -> Stage:
        """What the exports are centred on and framed around."""
        return framed(self._stage, self._subject) if self._subject else self._stage

    def to_upright(self) -> Similarity:
        stage = self._shown_stage.moved(self._to_scene) if self._subject else self._field.stage
        return self._to_metres or stage.to_upright()

    @cached_property
    def _to_metres(self) -> Similarity | None:
        metres, cameras = self.options.height_metres, self.run.training_cameras
        poses = torch.from_numpy(self._to_scene.poses(cameras.poses.cpu().double().numpy()))
        return to_metres(self._field, cameras._replace(poses=poses), self.subject(), metres) if metres else None

    @cached_property
    def _field(self) -> FieldRenderer:
        scene = self.run.scene
        return FieldRenderer(file_around(scene, self.run.training_cameras, self._stage).named(self._name), scene)

    def scene_file(self, megabytes: float | None) -> SceneFile:
        run = self.run
        usual = ENSEMBLE_BYTES if run.method == "ensemble-nerf" else _USUAL_BYTES
        most_bytes = round(megabytes * 1e6) if megabytes else usual
        return pack(run.scene, run.training_cameras, most_bytes, run.grading, self._stage).named(self._name)

    def mesh(self, options: MeshOptions) -> "Mesh":
        return self._mesh(options)

    def splats(self, settings: SplatSettings) -> SplatScene:
        splats, stage = self._refined(settings)
        scene = upright_scene(splats, stage, self._name, tuple(self.run.training_cameras.background.tolist()))
        return scene._replace(is_alone=self.options.subject)

    def upright_splats(self, settings: SplatSettings) -> PlacedSplats:
        if self._to_metres is None:
            return self.splats(settings).placed()
        return in_capture(*self._refined(settings), self._to_scene.then(self._to_metres).inverse())

    def splats_in_capture(self, settings: SplatSettings) -> PlacedSplats:
        return in_capture(*self._refined(settings), self.run.training_cameras.placement)

    def _refined(self, settings: SplatSettings) -> tuple[Splats, Stage]:
        run, key = self.run, astuple(settings)
        if key not in self._splats:
            self._splats[key] = refined_splats(run, self._config, self.photos, settings, self._subject)
        return self._splats[key], self._shown_stage


class FileSource:
    method: str | None = None

    def __init__(self, path: Path, options: SceneOptions) -> None:
        if options.subject:
            raise InputError(f"--subject needs the run, with its cameras, and {path} is a .nerf file")
        file, self.options = read_scene_file(path), options
        self._file = file if options.name is None else file.named(_printable(options.name))
        if colour := options.background_colour():
            self._file = self._file._replace(header=self._file.header.model_copy(update={"background": colour}))
        if (tan_half_fovs := file.tan_half_fovs) is None:
            tan_half_fovs = torch.full((len(file.poses), 2), _LONGER_SIDE * file.header.slope)
        background = torch.tensor(file.header.background)
        self._cameras = TrainingCameras(file.poses, tan_half_fovs, background, file.header.to_scene)
        if options.up is not None:
            self._file = self._stood_up(self._file)
        self._mesh = cache(lambda flags: mesh_of_file(self._field, self._cameras, flags))

    def _stood_up(self, file: SceneFile) -> SceneFile:
        header, field = file.header, FieldRenderer(file)
        surfaces = Surfaces.seen(file.poses, self._cameras.tan_half_fovs, field.render)
        axes = torch.from_numpy(header.to_scene.rotation).T
        stage = stood_up(field.stage._replace(ground=None), surfaces, axes, None, self.options.up)
        return file._replace(
            header=header.showing(stage, *stage.opening_view(math.dist(header.position, header.target)))
        )

    def field(self) -> FieldRenderer:
        return self._field

    def to_upright(self) -> Similarity:
        return self._to_metres or self._field.stage.to_upright()

    @cached_property
    def _to_metres(self) -> Similarity | None:
        metres = self.options.height_metres
        return to_metres(self._field, self._cameras, None, metres) if metres else None

    @cached_property
    def _field(self) -> FieldRenderer:
        return FieldRenderer(self._file)

    def subject(self) -> None:
        return None

    def scene_file(self, megabytes: float | None) -> SceneFile:
        return self._file

    def mesh(self, options: MeshOptions) -> "Mesh":
        return self._mesh(options)

    def splats(self, settings: SplatSettings) -> NoReturn:
        raise InputError("Splats are refined from a run, and a .nerf file gives none")

    upright_splats = splats_in_capture = splats


def _printable(name: str) -> str:
    return name[:200].encode(errors="replace").decode()
