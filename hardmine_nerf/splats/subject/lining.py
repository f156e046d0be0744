"""Flat splats just within a subject, in the colour of the nearest refined ones.

They close what no photo faced, such as its underside, or its back after part of an orbit.
"""

import cv2
import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree
from torch.nn.functional import normalize

from hardmine_nerf.geometry.subject import Subject
from hardmine_nerf.geometry.subject.record import Points
from hardmine_nerf.ops.splats.interface import HARMONIC_0, Splats
from hardmine_nerf.ops.splats.render import splat_renderer
from hardmine_nerf.splats.lenses import project
from hardmine_nerf.splats.seeding import round_splats
from hardmine_nerf.splats.targets import Target

MOST_SPLATS = 8000
_SMOOTHING, _SPACING = 1.5, 2.0
"""In cells."""
_INSETS, _RIM = (3.0, 2.2, 1.5, 0.8), 1.6
"""In sigmas."""
_LEVEL = 0.6
_CHECKED_VIEWS = 16
_SPACINGS, _THICKNESS, _OPACITY = 0.65, 0.3, 0.98
_NEIGHBOURS = 40


def lining(subject: Subject, splats: Splats, targets: list[Target], count: int) -> Splats:
    """At most `count`."""
    smooth = ndimage.gaussian_filter(subject.solid.astype(np.float32), _SMOOTHING)
    (cells, normals), spacing = _surface(smooth), _SPACING
    while len(chosen := np.unique(cells // spacing, axis=0, return_index=True)[1]) > count:
        spacing *= 1.2
    cells, normals = cells[chosen], normals[chosen]
    # Each lies as near the surface as it can without showing.
    sigma = _SPACINGS * spacing
    tried = np.concatenate([cells - inset * sigma * normals for inset in _INSETS])
    places = subject.to_cells.inverse().points(tried)
    shows = _shows(places, sigma * subject.cell_size, splats, targets)
    fits = (ndimage.map_coordinates(smooth, tried.T, order=1) > _LEVEL) & ~shows
    best = np.where(fits, np.arange(len(fits)), -1).reshape(len(_INSETS), -1).max(0)
    means, normals = places[best[best >= 0]], normals[best >= 0]
    if not len(means):
        return splats.take(slice(0))
    firm = splats.take(splats.opacity_logits >= splats.opacity_logits.median())
    colours = _mean_nearby(means, firm.means.numpy(), (0.5 + HARMONIC_0 * firm.harmonics[:, 0]).clamp(0, 1).numpy())
    sigmas = torch.full((len(means), 1), sigma * subject.cell_size)
    discs = round_splats(torch.from_numpy(means).float(), sigmas, _OPACITY, torch.from_numpy(colours).float())
    discs.log_scales[:, 2] += np.log(_THICKNESS)
    # The shortest turn that takes z to the normal, or to its opposite.
    x, y, z = torch.from_numpy(normals @ subject.to_cells.rotation).float().unbind(1)
    quats = torch.stack([z + torch.ones_like(z).copysign(z), -y, x, torch.zeros_like(z)], 1)
    return discs._replace(quats=normalize(quats, dim=1))


def _surface(smooth: np.ndarray) -> tuple[Points, Points]:
    """Points at its level and their normals, in cells."""
    inside = smooth > _LEVEL
    cells = np.argwhere(inside & ~ndimage.binary_erosion(inside))
    slopes = np.stack(
        [smooth[tuple((cells - step).T)] - smooth[tuple((cells + step).T)] for step in np.eye(3, dtype=int)], 1
    )
    lengths = np.linalg.norm(slopes, axis=1, keepdims=True).clip(min=1e-9)
    outward = (2 * (smooth[tuple(cells.T)][:, None] - _LEVEL) / lengths).clip(max=1)
    return cells + outward * slopes / lengths, slopes / lengths


def _shows(points: Points, sigma: float, splats: Splats, targets: list[Target]) -> np.ndarray:
    """Whether several of the photos' cameras would see a splat there: in front of the others, or past their outline."""
    draw, views = splat_renderer(splats), np.zeros(len(points), int)
    for target in targets[:: -(-len(targets) // _CHECKED_VIEWS)]:
        image = draw(camera := target.levels[-1].camera)
        pixels, depths = project(camera, points)
        room = cv2.distanceTransform((image.opacities > 0.5).byte().numpy(), cv2.DIST_L2, 3) - 0.5
        at = pixels.T[::-1] - 0.5
        rims = _RIM * np.sqrt((camera.fx * sigma / depths.clip(min=camera.near)) ** 2 + camera.blur)
        in_front = depths.clip(min=0) < ndimage.map_coordinates(image.depths.numpy(), at, order=0)
        views += in_front | (ndimage.map_coordinates(room, at, order=1, cval=np.finfo("f").max) < rims)
    return views > 1


def _mean_nearby(points: Points, known: Points, colours: np.ndarray) -> np.ndarray:
    """Then once more among the points themselves, which evens out the streaks that lead away from each splat."""
    for _ in range(2):
        nearest = KDTree(known).query(points, np.arange(min(_NEIGHBOURS, len(known))) + 1)[1]
        known, colours = points, colours[nearest].mean(1)
    return colours
