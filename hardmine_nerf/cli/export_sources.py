"""What `hardmine-nerf export` reads: a run, or a `.nerf` file."""

from pathlib import Path
from typing import NoReturn

from hardmine_nerf.cli.splats import refined_splats
from hardmine_nerf.cli.trained_runs import open_trained_run
from hardmine_nerf.export.compression.packing import file_around, pack, require_finite
from hardmine_nerf.export.compression.quantised_training import ENSEMBLE_BYTES
from hardmine_nerf.export.formats.interface import Source
from hardmine_nerf.export.frames import FieldRenderer
from hardmine_nerf.export.scene_file import SceneFile, read_scene_file
from hardmine_nerf.export.splat_scene import PlacedSplats, SplatScene, in_capture, upright_scene
from hardmine_nerf.geometry.staging import Stage
from hardmine_nerf.ops.splats.interface import Splats
from hardmine_nerf.settings import InputError
from hardmine_nerf.splats.settings import SplatSettings

_USUAL_BYTES = 3_000_000


def open_source(path: Path, name: str | None) -> Source:
    return FileSource(path, name) if path.suffix.lower() == ".nerf" else RunSource(path, name)


class RunSource:
    def __init__(self, config: Path, name: str | None) -> None:
        self._config, self._run = config, open_trained_run(config)
        self.method: str | None = self._run.method
        require_finite(self._run.scene)
        self._name = _printable(self._run.name if name is None else name)

    def field(self) -> FieldRenderer:
        scene = self._run.scene
        return FieldRenderer(file_around(scene, self._run.training_cameras).named(self._name), scene)

    def scene_file(self, megabytes: float | None) -> SceneFile:
        run = self._run
        usual = ENSEMBLE_BYTES if run.method == "ensemble-nerf" else _USUAL_BYTES
        most_bytes = round(megabytes * 1e6) if megabytes else usual
        return pack(run.scene, run.training_cameras, most_bytes, run.grading).named(self._name)

    def splats(self, settings: SplatSettings) -> SplatScene:
        splats, stage = self._refined(settings)
        return upright_scene(splats, stage, self._name, tuple(self._run.training_cameras.background.tolist()))

    def splats_in_capture(self, settings: SplatSettings) -> PlacedSplats:
        return in_capture(*self._refined(settings), self._run.training_cameras.placement)

    def _refined(self, settings: SplatSettings) -> tuple[Splats, Stage]:
        run = self._run
        return refined_splats(run, self._config, settings), run.training_cameras.stage(run.scene.space)


class FileSource:
    method: str | None = None

    def __init__(self, path: Path, name: str | None) -> None:
        file = read_scene_file(path)
        self._file = file if name is None else file.named(_printable(name))

    def field(self) -> FieldRenderer:
        return FieldRenderer(self._file)

    def scene_file(self, megabytes: float | None) -> SceneFile:
        if megabytes is not None:
            raise InputError("--megabytes needs a run's config.yml, as a .nerf file is already quantised")
        return self._file

    def splats(self, settings: SplatSettings) -> NoReturn:
        raise InputError(
            "Splats are refined from a run, so --load-config must name its config.yml and not a .nerf file"
        )

    splats_in_capture = splats


def _printable(name: str) -> str:
    return name[:200].encode(errors="replace").decode()
