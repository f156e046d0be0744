"""Lays a surface out on a square texture with xatlas, and finds the point of the surface that each texel stands for."""

from typing import NamedTuple

import numpy as np
import xatlas
from jaxtyping import Float, Int

from hardmine_nerf.export.mesh.raycasting import MeshCaster
from hardmine_nerf.export.mesh.surfaces import Surface

_PART_FACES = 2000
"""xatlas takes much longer for one large mesh than for its parts."""
_PACKING_SHARE, _PADDING = 0.4, 1
"""Charts are packed at a lower resolution than the texture's, so the gaps between them are several texels wide."""
_ROWS_PER_BAND = 256


class Atlas(NamedTuple):
    sources: Int[np.ndarray, " corners"]
    """The surface's vertex for each of the atlas's. One on a seam is there several times."""
    faces: Int[np.ndarray, "faces 3"]
    uvs: Float[np.ndarray, "corners 2"]
    """Right and down, from 0 to 1."""


class Texels(NamedTuple):
    """Those that a face covers, face after face."""

    places: Int[np.ndarray, " texels"]
    """In the flattened texture."""
    faces: Int[np.ndarray, " texels"]
    barycentrics: Float[np.ndarray, "texels 2"]
    """The weights of the second and third corners."""

    def interpolated(self, at_corners: Float[np.ndarray, "faces 3 channels"]) -> Float[np.ndarray, "texels channels"]:
        first, second, third = at_corners.astype(np.float32).transpose(1, 0, 2)
        values = first.take(self.faces, 0)
        for weights, corner in zip(self.barycentrics.T, (second, third), strict=True):
            values += weights[:, None] * (corner - first).take(self.faces, 0)
        return values


def unwrapped(surface: Surface, side: int) -> Atlas:
    """Each face gets texels by its area."""
    # xatlas drops faces below a fixed area.
    vertices = surface.vertices * (1000 / np.ptp(surface.vertices, axis=0).max())
    atlas, owners = xatlas.Atlas(), []
    for part in _parts(vertices[surface.faces].mean(1), np.arange(len(surface.faces))):
        used, faces = np.unique(surface.faces[part], return_inverse=True)
        atlas.add_mesh(vertices[used], faces.reshape(-1, 3))
        owners.append(used)
    packing = xatlas.PackOptions()
    packing.padding = _PADDING
    packing.texels_per_unit = _PACKING_SHARE * side / np.sqrt(Surface(vertices, surface.faces).areas().sum())
    atlas.generate(pack_options=packing)
    sources, faces, uvs = zip(*(atlas[index] for index in range(len(owners))), strict=True)
    starts = np.cumsum([0, *map(len, sources)])
    return Atlas(
        np.concatenate([used[each] for used, each in zip(owners, sources, strict=True)]),
        np.concatenate([each + start for each, start in zip(faces, starts, strict=False)]),
        np.concatenate(uvs),
    )


def texels_of(atlas: Atlas, side: int) -> Texels:
    caster, bands = MeshCaster(Surface(np.pad(atlas.uvs * side, ((0, 0), (0, 1))), atlas.faces)), []
    for top in range(0, side, _ROWS_PER_BAND):
        rows, columns = np.mgrid[top : min(top + _ROWS_PER_BAND, side), :side].reshape(2, -1).astype(np.float32)
        hits = caster.cast(np.stack([columns + 0.5, rows + 0.5, np.ones_like(rows)], 1), np.array([0, 0, -1]))
        covered = np.flatnonzero(np.isfinite(hits["t_hit"]))
        bands.append((covered + top * side, hits["primitive_ids"][covered], hits["primitive_uvs"][covered]))
    # A chart can be so thin that it holds no texel's centre.
    columns, rows = (atlas.uvs[atlas.faces].mean(1) * side).astype(int).clip(0, side - 1).T
    places, faces = np.unique(rows * side + columns, return_index=True)
    free = ~np.isin(places, np.concatenate([band[0] for band in bands]), kind="table")
    bands.append((places[free], faces[free], np.full((free.sum(), 2), 1 / 3, np.float32)))
    texels = Texels(*map(np.concatenate, zip(*bands, strict=True)))
    order = texels.faces.argsort(kind="stable")
    return Texels(*(each.take(order, 0) for each in texels))


def _parts(centres: Float[np.ndarray, "faces 3"], faces: np.ndarray) -> list[np.ndarray]:
    if len(faces) <= _PART_FACES:
        return [faces]
    ordered = faces[centres[faces, np.ptp(centres[faces], axis=0).argmax()].argsort()]
    return [part for half in np.array_split(ordered, 2) for part in _parts(centres, half)]
