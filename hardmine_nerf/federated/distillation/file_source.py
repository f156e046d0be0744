"""A `.nerf` file in the place of a client's folder."""

from functools import cached_property

from hardmine_nerf.captures.views import View
from hardmine_nerf.export.scene_file import SceneFile, has_scene_ending, read_scene_file
from hardmine_nerf.federated.distillation.pictures import Pictures
from hardmine_nerf.federated.distillation.teacher import Teacher
from hardmine_nerf.federated.sources import ClientDataManager, OwnFolder, Source
from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.ops.interface import Backend, PixelTable
from hardmine_nerf.settings import InputError

_CHECKED_PIXELS = 200_000


def is_scene_file(source: Source) -> bool:
    return isinstance(source, OwnFolder) and has_scene_ending(source.path)


class SceneFileData(ClientDataManager):
    """Small pictures of the file stand in for photos, so that its frame is checked as a folder's is."""

    source: OwnFolder

    def __init__(self, source: OwnFolder, backend: Backend) -> None:
        super().__init__(source)
        self._backend = backend

    @cached_property
    def file(self) -> SceneFile:
        """In the common frame, and without its name."""
        path = self.source.path
        file = read_scene_file(path).named("scene")
        if not file.header.has_capture_coordinates:
            raise InputError(
                f"{path} was written without its capture's coordinates, so it can't be placed beside the others. "
                "Export it again from its run, with --capture-coordinates"
            )
        header = file.header.in_coordinates(Teacher.of(file, str(path), self.source.placement).to_world)
        return file._replace(header=header.model_copy(update={"has_capture_coordinates": True}))

    @cached_property
    def views(self) -> list[View]:
        return []

    @cached_property
    def pixel_table(self) -> PixelTable:
        table = self._rendered[0]
        if not table.pixels[..., 3].any():
            raise InputError(f"{self.source.path} shows nothing from its cameras. Train its run for longer")
        return table

    @cached_property
    def _depths(self) -> PatchDepths | None:
        return self._rendered[1]

    @cached_property
    def _rendered(self) -> tuple[PixelTable, PatchDepths | None]:
        pictures = Pictures([Teacher.of(self.file, str(self.source.path))], _CHECKED_PIXELS, self._backend)
        while pictures.progress < 1:
            pictures.render_next()
        return pictures.table()
