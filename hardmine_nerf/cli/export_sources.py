"""What `hardmine-nerf export` reads: a run, or a `.nerf` file."""

from pathlib import Path

from hardmine_nerf.cli.trained_runs import open_trained_run
from hardmine_nerf.export.compression.packing import file_around, pack, require_finite
from hardmine_nerf.export.compression.quantised_training import ENSEMBLE_BYTES
from hardmine_nerf.export.formats.interface import Source
from hardmine_nerf.export.frames import FrameRenderer
from hardmine_nerf.export.scene_file import SceneFile, read_scene_file
from hardmine_nerf.settings import InputError

_USUAL_BYTES = 3_000_000


def open_source(path: Path, name: str | None) -> Source:
    return FileSource(path, name) if path.suffix.lower() == ".nerf" else RunSource(path, name)


class RunSource:
    def __init__(self, config: Path, name: str | None) -> None:
        self._run = open_trained_run(config)
        require_finite(self._run.scene)
        self._name = _printable(self._run.name if name is None else name)

    def field(self) -> FrameRenderer:
        scene = self._run.scene
        return FrameRenderer(file_around(scene, self._run.training_cameras).named(self._name), scene)

    def scene_file(self, megabytes: float | None) -> SceneFile:
        run = self._run
        usual = ENSEMBLE_BYTES if run.method == "ensemble-nerf" else _USUAL_BYTES
        most_bytes = round(megabytes * 1e6) if megabytes else usual
        return pack(run.scene, run.training_cameras, most_bytes, run.grading).named(self._name)


class FileSource:
    def __init__(self, path: Path, name: str | None) -> None:
        file = read_scene_file(path)
        self._file = file if name is None else file.named(_printable(name))

    def field(self) -> FrameRenderer:
        return FrameRenderer(self._file)

    def scene_file(self, megabytes: float | None) -> SceneFile:
        if megabytes is not None:
            raise InputError("--megabytes needs a run's config.yml, as a .nerf file is already quantised")
        return self._file


def _printable(name: str) -> str:
    return name[:200].encode(errors="replace").decode()
