"""From a field to a mesh: depths, fusion, smoothing, decimation and a check of the result, then a texture on demand."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np
import torch
from jaxtyping import UInt8

from hardmine_nerf.export.frames import FieldRenderer
from hardmine_nerf.export.mesh import solid
from hardmine_nerf.export.mesh.atlas import Atlas, texels_of, unwrapped
from hardmine_nerf.export.mesh.baking import baked
from hardmine_nerf.export.mesh.bounds import region_of_scene, without_scraps
from hardmine_nerf.export.mesh.decimation import decimated, decimated_solid
from hardmine_nerf.export.mesh.depths import DepthMap, depth_map, median_footprint
from hardmine_nerf.export.mesh.fusion import cell_for, fuse
from hardmine_nerf.export.mesh.raycasting import coverage
from hardmine_nerf.export.mesh.region import Region
from hardmine_nerf.export.mesh.settings import SCENE_TRIANGLES, SUBJECT_TRIANGLES, MeshOptions
from hardmine_nerf.export.mesh.smoothing import smoothed
from hardmine_nerf.export.mesh.surfaces import Surface, seen_surface
from hardmine_nerf.export.mesh.views import View, most_varied
from hardmine_nerf.geometry.subject import Subject
from hardmine_nerf.interrupts import raise_if_interrupted
from hardmine_nerf.progress import Bar
from hardmine_nerf.settings import InputError

_PROBE_PIXELS = 1500
_LEAST_COVERAGE = 0.5
_FEWEST_VIEWS, _VIEWS_PER_PLACE = 56, 12
_UNPHOTOGRAPHED_PIXELS = 2
"""So many times more are rendered if they must also give the colours."""
_SIDES, _TEXTURE_USED, _TEXELS_PER_PIXEL = (128, 256, 512, 1024, 2048), 0.5, 1.5


class _Preset(NamedTuple):
    triangles: int
    surface_cells: int
    """For that many triangles."""
    pixels_per_cell: int
    quantile: float
    anchor: float


# A field's density rises inside the true surface, so a subject's is taken before the median depth.
_SUBJECT = _Preset(SUBJECT_TRIANGLES, 80_000, 28, quantile=0.25, anchor=0.01)
_SCENE = _Preset(SCENE_TRIANGLES, 200_000, 14, quantile=0.5, anchor=0.1)


class Texture(NamedTuple):
    atlas: Atlas
    pixels: UInt8[np.ndarray, "side side 3"]


class Mesh:
    def __init__(self, warped: Surface, region: Region, maps: list[DepthMap]) -> None:
        self.surface = warped._replace(vertices=region.to_scene(warped.vertices))
        """In scene coordinates."""
        self._warped, self._region, self._maps = warped, region, maps
        self._textures: dict[int, Texture] = {}

    def texture(self, side: int | None) -> Texture:
        side = side or self._side_of_photos()
        if side not in self._textures:
            with Bar("Painting the mesh", logged=True) as bar:
                _show(bar, 0, 0, "laying out its texture", 0)
                atlas = unwrapped(self._warped, side)
                texels, show = texels_of(atlas, side), partial(_show, bar, 0.35, 0.95, "")
                laid_out = Surface(self.surface.vertices, atlas.sources[atlas.faces])
                self._textures[side] = Texture(atlas, baked(laid_out, texels, side, self._maps, show))
        return self._textures[side]

    def _side_of_photos(self) -> int:
        footprint = median_footprint(self._maps) * self._region.frame.scale
        wanted = math.sqrt(self._warped.areas().sum() / _TEXTURE_USED) * _TEXELS_PER_PIXEL / footprint
        return next((side for side in _SIDES if side >= wanted), _SIDES[-1])


def make_mesh(field: FieldRenderer, views: list[View], subject: Subject | None, options: MeshOptions) -> Mesh:
    """It says how much the mesh covers, and raises an `InputError` if that is too little."""
    preset = _SUBJECT if subject else _SCENE
    triangles = options.triangles or preset.triangles
    cells = preset.surface_cells * math.sqrt(triangles / preset.triangles)
    with Bar("Making the mesh", logged=True) as bar:
        _show(bar, 0, 0, "measuring depths", 0)
        probes = [depth_map(field, view, _PROBE_PIXELS) for view in views]
        if not any(each.hits().any() for each in probes):
            _refuse_empty(options)
        if subject:
            region, is_cut = solid.region_of(subject), True
        else:
            region, is_cut = region_of_scene(field.stage, probes, options.crop, not field.header.contracted)
        wanted = subject.contains if subject else region.holds
        views = _enough(views, probes, region)
        maps = _depth_maps(field, views, preset, cells, partial(_show, bar, 0.03, 0.45, "measuring depths"))
        points = np.concatenate([np.zeros((0, 3)), *(each.points()[::7].numpy() for each in maps)])
        if not len(points := points[wanted(points)]):
            _refuse_empty(options)
        volume = fuse(maps, region, cell_for(region, points, cells), partial(_show, bar, 0.5, 0.65, "fusing them"))
        warped = solid.closed_surface(volume, subject) if subject else seen_surface(volume)
        if is_cut and not (subject or options.crop):
            warped = without_scraps(warped, region)
        if not len(warped.faces):
            _refuse_empty(options)
        _show(bar, 0.68, 0, "smoothing", 0)
        warped = smoothed(warped, preset.anchor)
        _show(bar, 0.78, 0, "simplifying", 0)
        warped = decimated_solid(warped, triangles, bool(subject.support)) if subject else decimated(warped, triangles)
        if not 0 < len(warped.faces) <= triangles:
            raise InputError(f"--triangles {triangles} is too few for this shape")
        mesh = Mesh(warped, region, maps)
        of_all = coverage(mesh.surface, probes, lambda points: np.ones(len(points), bool))
        covered = coverage(mesh.surface, maps, wanted) if is_cut else of_all
    _report(len(warped.faces), covered, of_all, "the subject" if subject else "its box" if is_cut else None)
    return mesh


def _enough(views: list[View], probes: list[DepthMap], region: Region) -> list[View]:
    """Their parts that show the region. Where views overlap much, fewer and finer depth maps serve better."""
    parts = [part for view in views if (part := view.around(region.corners()))]
    if len(parts) <= _FEWEST_VIEWS:
        return parts
    side = (region.warp(region.high) - region.warp(region.low)).max() / 32
    inside = (points[region.holds(points)] for points in (each.points().numpy() for each in probes))
    places = np.concatenate([np.unique(region.to_warped(points) // side, axis=0) for points in inside])
    overlap = max(len(places), 1) / max(len(np.unique(places, axis=0)), 1)
    count = max(round(len(parts) * _VIEWS_PER_PLACE / overlap), _FEWEST_VIEWS)
    return [parts[index] for index in most_varied(torch.stack([each.camera.pose for each in parts]), count)]


def _depth_maps(
    field: FieldRenderer, views: list[View], preset: _Preset, cells: float, show: Callable[[float], None]
) -> list[DepthMap]:
    maps: list[DepthMap] = []
    for view in views:
        show(len(maps) / len(views))
        pixels = preset.pixels_per_cell * cells / len(views) * (_UNPHOTOGRAPHED_PIXELS if view.photo is None else 1)
        maps.append(depth_map(field, view, min(pixels, 4 * view.camera.width * view.camera.height), preset.quantile))
    return maps


def _report(triangles: int, covered: float, of_all: float, part: str | None) -> None:
    shown = f"what the photos show{f' of {part}' if part else ''}"
    if covered < _LEAST_COVERAGE:
        raise InputError(
            f"The mesh would cover only {covered:.0%} of {shown}, as the views disagree on where the surfaces are. "
            "Train for longer, film from more places, or keep less with --subject or --crop"
        )
    said = f"The mesh has {triangles:,} triangles, and covers {covered:.0%} of {shown}."
    if part == "its box" and of_all < 0.95 * covered:
        said += f" That is {of_all:.0%} of the whole scene: a larger --crop keeps more."
    print(said)


def _refuse_empty(options: MeshOptions) -> NoReturn:
    raise InputError(
        f"There is no surface to make a mesh of. Train for longer{', or raise --crop' * bool(options.crop)}"
    )


def _show(bar: Bar, start: float, end: float, note: str, share: float) -> None:
    raise_if_interrupted()
    bar.show(start + (end - start) * share, note)
