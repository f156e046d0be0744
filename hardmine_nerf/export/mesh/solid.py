"""A subject's closed surface, with a flat base where it stood."""

import numpy as np
from scipy import ndimage

from hardmine_nerf.export.mesh.fusion import Volume
from hardmine_nerf.export.mesh.region import Region
from hardmine_nerf.export.mesh.surfaces import BLUR_CELLS, Surface, zero_level
from hardmine_nerf.geometry.subject import Subject

_MARGIN = 3
"""In the subject's cells."""
_FOOT_CELLS = 3
_SUNK_CELLS = 12
"""The feet go on below the support, so that smoothing rounds only what is cut off."""
_CRUMB_SHARE = 0.02
"""Of the largest piece's triangles."""


def region_of(subject: Subject) -> Region:
    """Its support is y = 0."""
    frame = subject.to_cells
    if subject.support is not None:
        origin = np.array([0, subject.support.moved(frame).offset, 0])
        frame = frame._replace(centre=frame.inverse().points(origin))
    shell = frame.points(subject.shell)
    low, high = shell.min(0) - _MARGIN, shell.max(0) + _MARGIN
    if subject.support is not None:
        low[1] = 0
    return Region(frame, low, high, contracted=False)


def closed_surface(volume: Volume, subject: Subject) -> Surface:
    """What no view saw through is solid. If there is a support, the surface is yet to be cut at y = 0."""
    distances, region = volume.distances, volume.region
    first = subject.to_cells.points(region.to_scene(volume.origin))
    reach = ndimage.gaussian_filter(ndimage.maximum_filter(subject.solid, 2 * _MARGIN + 1).astype(np.float32), 1)
    within = ndimage.affine_transform(reach, np.full(3, volume.cell), first, distances.shape, order=1)
    distances, sunk = np.maximum(distances, 1 - 2 * within), 0
    if subject.support is not None:
        # The support's own surface would join on as a skirt, so the lowest clear layer is drawn straight down.
        foot = min(_FOOT_CELLS, distances.shape[1] // 8)
        distances, sunk = np.pad(distances[:, foot:], ((0, 0), (foot + _SUNK_CELLS, 0), (0, 0)), "edge"), _SUNK_CELLS
    distances = np.pad(ndimage.gaussian_filter(distances, BLUR_CELLS), 1, constant_values=1)
    spaces = ndimage.label(distances > 0)[0]
    distances[(spaces > 0) & (spaces != spaces[0, 0, 0])] = -1
    surface = zero_level(distances)
    sizes = surface.piece_sizes()
    surface = surface.only(sizes > _CRUMB_SHARE * sizes.max(initial=0))
    return surface._replace(vertices=volume.warped(surface.vertices - (1, 1 + sunk, 1)))
