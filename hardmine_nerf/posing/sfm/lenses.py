"""The kinds of lens as COLMAP's cameras, and a first guess at each camera from pairs of its images."""

from collections import defaultdict

import numpy as np
import pycolmap

from hardmine_nerf.posing.request import Lens, Pair
from hardmine_nerf.posing.sfm.features import shrinking
from hardmine_nerf.posing.sfm.graph import Cameras, ViewGraph
from hardmine_nerf.posing.sfm.two_view import essential_errors, ransac, spaced, thinned

MODELS: dict[Lens, str] = {
    "ordinary": "SIMPLE_RADIAL",
    "wide": "RADIAL",
    "fisheye": "RADIAL_FISHEYE",
    "360": "EQUIRECTANGULAR",
}
_PINHOLE_FOCALS, _FISHEYE_FOCALS = np.geomspace(0.33, 4, 9), np.geomspace(0.17, 0.75, 8)
_USUAL_FOCAL = 0.9
"""These three are in units of the longer side."""
_PAIRS, _MATCHES, _FEWEST_MATCHES, _TIGHT_ERROR = 8, 150, 40, 1.5
_TIE, _CLEAR_LEAD, _CLOSE_SECOND = 0.985, 1.04, 0.9
SQUAREST_SPHERE = 1.7
"""A 360° image is 2:1, but is often squeezed into 16:9."""


def lens_of(camera: pycolmap.Camera) -> Lens:
    return next(lens for lens, model in MODELS.items() if model == camera.model_name)


def make_camera(number: int, lens: Lens, size: np.ndarray, focal: float, known: bool = True) -> pycolmap.Camera:
    """COLMAP searches for a focal length that isn't `known` when it places the camera's first image."""
    camera = pycolmap.Camera.create_from_model_name(number, MODELS[lens], focal, *(max(round(x), 1) for x in size))
    camera.params = list(size) if lens == "360" else [focal, *(size / 2), *camera.params[3:]]
    camera.has_prior_focal_length = known
    return camera


def converted(camera: pycolmap.Camera, lens: Lens, pixels: np.ndarray) -> pycolmap.Camera:
    """The camera of that kind whose rays through `pixels` are nearest to this one's."""
    centre, rays = camera.params[1:3], camera.cam_ray_from_img(pixels)
    seen = rays[:, 2] > 0.1
    angles, radii = np.arccos(rays[seen, 2].clip(max=1)), np.linalg.norm(pixels[seen] - centre, axis=1)
    powers = (angles if lens == "fisheye" else np.tan(angles))[:, None] ** ((1, 3) if lens == "ordinary" else (1, 3, 5))
    focal, *terms = np.linalg.lstsq(powers, radii, rcond=None)[0]
    twin = make_camera(camera.camera_id, lens, 2 * centre, focal)
    twin.params = [focal, *centre, *(np.array(terms) / focal)]
    return twin


def folds_over(camera: pycolmap.Camera) -> bool:
    """Whether a pinhole's distortion turns back before the image's corners, which then have no ray."""
    if not camera.is_perspective_pinhole():
        return False
    focal, cx, cy, k1, k2 = [*camera.params, 0][:5]
    radii = np.linspace(0, 4, 400)
    distorted = focal * radii * (1 + k1 * radii**2 + k2 * radii**4)
    return bool(distorted[np.cumprod(np.gradient(distorted) > 0) > 0].max(initial=0) < np.hypot(cx, cy))


def guess_cameras(graph: ViewGraph, lens: Lens) -> list[Cameras]:
    """First the lens and focal length under which essential matrices explain the most matches. EXIF only breaks ties.

    Some motions leave these open, so the runners-up follow.
    """
    groups = defaultdict(list)
    for image, shot in enumerate(graph.shots):
        groups[shot.camera, graph.full_sizes[image]].append(image)
    guesses: dict[int, Cameras] = {}
    for images in groups.values():
        guesses.update(dict.fromkeys(images, _guesses(graph, images, lens)))
    ranks = range(max(map(len, guesses.values())))
    return [[guesses[image][rank % len(guesses[image])] for image in range(len(graph))] for rank in ranks]


def _guesses(graph: ViewGraph, images: list[int], lens: Lens) -> Cameras:
    number = images[0]
    shot, size, full_size = graph.shots[number], graph.sizes[number], graph.full_sizes[number]
    side, pairs = size.max(), _telling_pairs(graph, set(images))
    if lens == "360" or (lens == "auto" and shot.is_spherical and not pairs):
        return [make_camera(number, "360", size, side)]
    plain: Lens = "ordinary" if lens == "auto" else lens
    usual = make_camera(number, plain, size, side * (0.4 if lens == "fisheye" else _USUAL_FOCAL), known=False)
    expected = shot.focal / shrinking(full_size) if shot.focal else usual.focal_length
    if not pairs:
        return [make_camera(number, plain, size, expected, known=False), *[usual] * bool(shot.focal)]
    ends = [graph.ends(pair, thinned(graph.moving(pair), _MATCHES)) for pair in pairs]

    def best(kind: Lens, focals: list[float], favour: float = 1) -> tuple[float, pycolmap.Camera]:
        cameras = [make_camera(number, kind, size, focal) for focal in focals]
        fits = np.array(list(graph.each(lambda camera: _fit(camera, ends), cameras)))
        surprise = np.where(fits >= _TIE * fits.max(), np.abs(np.log(np.array(focals) / expected)), np.inf)
        return favour * fits.max(), cameras[surprise.argmin()]

    options = []
    if lens != "fisheye":
        options.append(best(plain, [expected, *(side * _PINHOLE_FOCALS)], _CLEAR_LEAD))
    if lens in ("auto", "fisheye"):
        options.append(best("fisheye", list(side * _FISHEYE_FOCALS)))
    if lens == "auto" and size[0] >= SQUAREST_SPHERE * size[1]:
        options.append(best("360", [side], _CLEAR_LEAD**2 if shot.is_spherical else 1))
    options.sort(key=lambda option: -option[0])
    first, *others = (camera for fit, camera in options if fit >= _CLOSE_SECOND * options[0][0])
    is_usual = first.model == usual.model and abs(np.log(first.focal_length / usual.focal_length)) < 0.2
    return [first, *([] if is_usual else [usual]), *others]


def _telling_pairs(graph: ViewGraph, images: set[int]) -> list[Pair]:
    """A lens shows where matches travel far across the image."""
    travel = {
        pair: float(np.median(graph.shifts(pair, matches))) * min(len(matches), _MATCHES)
        for pair in graph.matches
        if images.issuperset(pair) and len(matches := graph.moving(pair)) >= _FEWEST_MATCHES
    }
    farthest = sorted(sorted(travel, key=travel.__getitem__, reverse=True)[: max(len(travel) // 4, _PAIRS)])
    return [farthest[index] for index in spaced(len(farthest), min(_PAIRS, len(images)))]


def _fit(camera: pycolmap.Camera, ends: list[list[np.ndarray]]) -> float:
    """MSAC's score, from 0 to 1: Torr and Zisserman 2000."""
    errors = (essential_errors([camera, camera], pixels, ransac(_TIGHT_ERROR, 40)) for pixels in ends)
    return float(np.mean([0 if e is None else 1 - np.mean((e / _TIGHT_ERROR).clip(max=1) ** 2) for e in errors]))
