"""The pictures that the coordinator's field learns from, rendered a view at a time."""

import math

import torch
from jaxtyping import Int
from torch import Tensor

from hardmine_nerf.federated.distillation.teacher import Picture, Teacher, TeacherField
from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.geometry.pixel_table import build_pixel_table
from hardmine_nerf.ops.interface import PATCH, Backend, PixelTable

_LEAST_SIDE = 2 * PATCH
_LEAST_KNOWN = 0.1


class Pictures:
    """All views are shrunk alike, to at most `pixels` in all. Their rays are not filtered, so they stay sharp."""

    def __init__(self, teachers: list[Teacher], pixels: float, backend: Backend) -> None:
        self.teachers, self.pixels, self._backend = teachers, pixels, backend
        scale = min(math.sqrt(pixels / photo_pixels(teachers)), 1)
        self._views = [
            (teacher, (view, _shrunk(width, scale), _shrunk(height, scale)))
            for teacher in teachers
            for view, (width, height) in enumerate(teacher.views.sizes.tolist())
        ]
        self.rendered: list[Picture] = []
        self._field: TeacherField | None = None

    @property
    def progress(self) -> float:
        return len(self.rendered) / len(self._views)

    def render_next(self) -> None:
        teacher, view = self._views[len(self.rendered)]
        if self._field is None or self._field.teacher is not teacher:
            self._field = None  # Before the next is made.
            self._field = TeacherField(teacher, self._backend)
        self.rendered.append(self._field.picture(*view))
        if self.progress == 1:
            self._field = None

    def table(self, order: Int[Tensor, " views"] | None = None) -> tuple[PixelTable, PatchDepths | None]:
        """In world coordinates, with the views in that order. Pictures that are mostly empty give no depths."""
        indices = range(len(self._views)) if order is None else order.tolist()
        views, rendered = [self._views[each] for each in indices], [self.rendered[each] for each in indices]
        poses = torch.cat([teacher.poses() for teacher in self.teachers])[indices]
        photos = (teacher.photo(view[0], picture) for (teacher, view), picture in zip(views, rendered, strict=True))
        table = build_pixel_table(poses, [teacher.lens(*view) for teacher, view in views], photos)
        _, columns, rows = (table.corners.long() // PATCH).T
        counts = table.corners[:, 0].bincount(minlength=len(poses)).tolist()
        places = zip(rendered, rows.split(counts), columns.split(counts), strict=True)
        nearest, farthest = torch.cat([picture.spans[:, down, across] for picture, down, across in places], 1)
        known = int(nearest.isfinite().sum()) > _LEAST_KNOWN * len(nearest)
        return table, PatchDepths(nearest, farthest, nearest * 0, 0, measured_views=len(poses)) if known else None


def _shrunk(side: int, scale: float) -> int:
    return max(round(side * scale), min(side, _LEAST_SIDE))


def photo_pixels(teachers: list[Teacher]) -> int:
    return sum(int(teacher.views.sizes.prod(1).sum()) for teacher in teachers)
