"""Bundle adjustment, and the choice among lenses and a zoom by how well each fits the same observations."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pycolmap

from hardmine_nerf.posing.request import Lens
from hardmine_nerf.posing.sfm.graph import Cameras, ViewGraph
from hardmine_nerf.posing.sfm.lenses import converted, folds_over, lens_of
from hardmine_nerf.posing.sfm.models import Model, cameras_of, placed, rebuilt, renumbered

_POINTS_PER_IMAGE, _FEWEST_IMAGES = 120, 4
_PRICES: dict[Lens, float] = {"ordinary": 1.0, "wide": 1.04, "fisheye": 1.08}
"""Factors on the cost, so that the plainer lens wins a near tie."""
_ZOOM_GAIN, _LEAST_ZOOM = 0.9, 1.03
"""Fixed lenses come to 0.93 or more of the cost. A phone's video whose focal length drifts by 9% comes to 0.86."""
_SAME_FOCAL, _SHARING_PRICE = 1.025, 1.05
_FINE_ERROR, _LEAST_ANGLE = 2.0, 1.0


class Fit(NamedTuple):
    cost: float
    """For each degree of freedom that is left, so that more parameters win nothing by themselves."""
    model: Model
    cameras: Cameras


def adjust(model: Model, threads: int, iterations: int, tolerance: float, scale: float = 1.0) -> float:
    """Gives the cost, which grows only slowly for an error of over `scale` pixels."""
    options = pycolmap.BundleAdjustmentOptions(print_summary=False)
    options.ceres.loss_function_type, options.ceres.loss_function_scale = pycolmap.LossFunctionType.SOFT_L1, scale
    solver, config = options.ceres.solver_options, pycolmap.BundleAdjustmentConfig()
    solver.max_num_iterations, solver.function_tolerance, solver.num_threads = iterations, tolerance, threads
    for image in placed(model):
        config.add_image(image)
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    summary = pycolmap.create_default_bundle_adjuster(options, config, model).solve()
    if not summary.is_solution_usable() or not summary.num_residuals:
        return np.inf
    ceres = summary.ceres_summary
    return ceres.final_cost / max(ceres.num_residuals_reduced - ceres.num_effective_parameters_reduced, 1)


def polish(model: Model, threads: int) -> None:
    """Finer than the mapper, which only needs to be near enough to place the next image."""
    adjust(model, threads, 10, 1e-4, 0.5)
    pycolmap.ObservationManager(model).filter_all_points3D(_FINE_ERROR, _LEAST_ANGLE)
    adjust(model, threads, 15, 1e-5, 0.5)


def recalibrated(graph: ViewGraph, model: Model, cameras: Cameras, lens: Lens) -> Fit | None:
    """With other kinds of lens or with a zoom, if that fits clearly better than `model`."""
    images, cameras = sorted(placed(model)), cameras_of(model, cameras)
    shared = Counter(cameras[image].camera_id for image in images if not cameras[image].is_spherical())
    free = [image for image, camera in enumerate(cameras) if shared[camera.camera_id] >= _FEWEST_IMAGES]
    if not free:
        return None
    sample = rebuilt(graph, model, cameras, _long_tracks(model))

    def fit(start: Model, changes: dict[int, pycolmap.Camera], price: float = 1) -> Fit:
        trial = [changes.get(image, camera) for image, camera in enumerate(cameras)]
        twin = rebuilt(graph, start, trial)
        cost = adjust(twin, graph.threads, 30, 1e-3, 0.5)
        return Fit(price * cost, twin, cameras_of(twin, trial))

    def as_lens(kind: Lens) -> Fit:
        firsts = {cameras[image].camera_id: image for image in reversed(free) if image in images}
        twins = {n: converted(plain.cameras[i], kind, _seen_pixels(plain.model, n)) for n, i in firsts.items()}
        return fit(plain.model, {image: twins[cameras[image].camera_id] for image in free}, _PRICES[kind])

    kinds = {lens_of(cameras[image]) for image in free}
    plain = fit(sample, {}, min(_PRICES[kind] for kind in kinds))
    fits = [plain, *(as_lens(kind) for kind in _PRICES if lens == "auto" and {kind} != kinds)]
    best = min(fits, key=lambda each: (any(folds_over(each.cameras[image]) for image in free), each.cost))
    price = min(_PRICES[lens_of(best.cameras[image])] for image in free)
    zoomed = fit(best.model, {image: renumbered(best.cameras[image], image) for image in free}, price)
    if zoomed.cost < _ZOOM_GAIN * best.cost and zoom_of(graph, zoomed.model) > _LEAST_ZOOM:
        stepped = fit(zoomed.model, _zoom_steps(cameras, zoomed, free), price)
        return stepped if stepped.cost < _SHARING_PRICE * zoomed.cost else zoomed
    return None if best is plain else best


def zoom_of(graph: ViewGraph, model: Model) -> float:
    """The largest ratio of focal lengths among images that seemed to share one."""
    focals: dict[str, list[float]] = {}
    for image in placed(model):
        if not (camera := model.images[image].camera).is_spherical():
            key = f"{graph.shots[image].camera} {graph.full_sizes[image]}"
            focals.setdefault(key, []).append(camera.focal_length)
    return max((max(each) / min(each) for each in focals.values()), default=1.0)


def _zoom_steps(before: Cameras, zoomed: Fit, free: list[int]) -> dict[int, pycolmap.Camera]:
    """A zoom mostly rests. Images of nearly one focal length share a camera again, which they then tell better."""
    left = sorted(placed(zoomed.model).intersection(free))
    logs = np.log([zoomed.cameras[image].focal_length for image in left])
    groups, waiting = np.array([before[image].camera_id for image in left]), np.ones(len(left), bool)
    near = (np.abs(logs[:, None] - logs) < np.log(_SAME_FOCAL) / 2) & (groups[:, None] == groups)
    steps = {image: zoomed.cameras[image] for image in free}
    while waiting.any():
        middle = ((near & waiting).sum(1) * waiting).argmax()
        steps.update({left[each]: zoomed.cameras[left[middle]] for each in np.flatnonzero(near[middle] & waiting)})
        waiting &= ~near[middle] & (np.arange(len(left)) != middle)
    return steps


def _long_tracks(model: Model) -> list[int]:
    """Enough points to judge a lens by, from each image."""
    lengths = {number: point.track.length() for number, point in model.points3D.items()}
    chosen: set[int] = set()
    for image in sorted(placed(model)):
        seen = [point.point3D_id for point in model.images[image].get_observation_points2D()]
        wanted = max(_POINTS_PER_IMAGE - len(chosen.intersection(seen)), 0)
        chosen.update(sorted(set(seen) - chosen, key=lambda number: -min(lengths[number], 5))[:wanted])
    return sorted(chosen)


def _seen_pixels(model: Model, camera: int) -> np.ndarray:
    views = (image for image in model.images.values() if image.camera_id == camera)
    return np.array([point.xy for image in views for point in image.get_observation_points2D()[::4]]).reshape(-1, 2)
