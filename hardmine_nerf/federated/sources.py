"""A client's photos: its share of one capture, or a folder that only it reads."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from hardmine_nerf.captures.downscaling import automatic_factor
from hardmine_nerf.captures.judging import vetted_points
from hardmine_nerf.captures.likeness import find_alike, photo_hash
from hardmine_nerf.captures.reader import read_capture
from hardmine_nerf.captures.views import MaskMeaning, View, load_views, points_of, read_split, require_masks, views_of
from hardmine_nerf.federated.alignment.anchor_rays import Anchor
from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.geometry.measured_depths import find_depths
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.space import SpaceKind, is_unbounded
from hardmine_nerf.ops.interface import PixelTable
from hardmine_nerf.settings import InputError


class OwnFolder(NamedTuple):
    """A capture that only its client reads, poses too."""

    path: Path
    node: str | None = None
    scale: float = 1.0
    masks: MaskMeaning = "ignore"
    placement: Similarity = Similarity()
    """From its own frame to the common one."""

    def anchors(self, hashes: list[bytes]) -> dict[int, Anchor]:
        """In its own frame, for those of the photos that it has, in any split."""
        capture = read_capture(self.path)
        frames = [frame for frame in capture.frames if frame.images]
        found = find_alike(hashes, [photo_hash(frame.image) for frame in frames]) if frames else {}
        points = vetted_points(capture, frames) if found else None
        return {photo: Anchor.of(frames[index], points) for photo, index in found.items()}


Source = list[View] | OwnFolder


class ClientDataManager:
    """Holds one client's images. It is not Nerfstudio's class, whose import would cost each Ray actor 300 MB."""

    def __init__(self, source: Source) -> None:
        self.source = source

    @cached_property
    def views(self) -> list[View]:
        source = self.source
        if isinstance(source, list):
            return source
        capture, frames = read_split(source.path, "train")
        # As for --data, a scale factor takes the place of halving large photos.
        factor = automatic_factor(frames[0], in_memory=True) if source.scale == 1 else 1
        views = views_of(capture, frames, source.scale, source.masks, source.placement, factor)
        require_masks(source.masks, (view.file for view in views), source.path)
        return views

    @cached_property
    def pixel_table(self) -> PixelTable:
        table = load_views(self.views)
        if len(table.corners) == 0:
            raise InputError(f"The masks hide everything, starting with {self.views[0].file.mask}")
        return table

    def depths(self, kind: SpaceKind) -> PatchDepths | None:
        return self._depths if is_unbounded(self.pixel_table, kind) else None

    @cached_property
    def _depths(self) -> PatchDepths | None:
        return find_depths(self.pixel_table, points_of(self.views), [view.depth for view in self.views])

    @property
    def file_bytes(self) -> int:
        return sum(view.file.image.stat().st_size for view in self.views)
