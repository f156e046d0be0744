"""The geometry of one pair of images, which owes nothing to any model of the whole."""

from typing import NamedTuple

import numpy as np
import pycolmap

FEWEST_INLIERS = 15
MAX_ERROR = 3.0
"""In pixels, from the epipolar line."""


class Link(NamedTuple):
    """The matches that one epipolar geometry explains."""

    matches: np.ndarray
    noise: float
    """Their median error."""


def ransac(max_error: float, most_trials: int) -> pycolmap.RANSACOptions:
    options = pycolmap.RANSACOptions(max_error=max_error, confidence=0.999, random_seed=0)
    options.min_num_trials, options.max_num_trials = 20, most_trials
    return options


def verify(cameras: list[pycolmap.Camera], pixels: list[np.ndarray], matches: np.ndarray) -> Link | None:
    """Between ordinary lenses by a fundamental matrix, which a wrong focal length or a zoom can't mislead."""
    if len(matches) < FEWEST_INLIERS:
        return None
    if all(camera.is_perspective_pinhole() for camera in cameras):
        found = pycolmap.estimate_fundamental_matrix(*pixels, ransac(MAX_ERROR, 2000))
        errors = found and np.sqrt(pycolmap.compute_squared_sampson_error(*pixels, found["F"]))
    else:
        errors = essential_errors(cameras, pixels, ransac(MAX_ERROR, 500))
    if errors is None or (kept := errors < MAX_ERROR).sum() < max(FEWEST_INLIERS, len(matches) / 4):
        return None
    return Link(matches[kept], float(np.median(errors[kept])))


def essential_errors(
    cameras: list[pycolmap.Camera], pixels: list[np.ndarray], options: pycolmap.RANSACOptions
) -> np.ndarray | None:
    """Under the relative pose that suits these cameras best."""
    found = pycolmap.estimate_relative_pose(cameras[0], pixels[0], cameras[1], pixels[1], options)
    return found and epipolar_errors(cameras, pixels, found["cam2_from_cam1"])


def epipolar_errors(cameras: list[pycolmap.Camera], pixels: list[np.ndarray], pose: pycolmap.Rigid3d) -> np.ndarray:
    """In pixels, for any lens: Terekhov and Larsson 2023, "Tangent Sampson Error". Infinite where it has no ray."""
    essential = np.cross(pose.translation, pose.rotation.matrix().T).T
    first, second = (
        np.stack([camera.cam_ray_from_img(each + step) for step in ((0, 0), (1, 0), (0, 1))])
        for camera, each in zip(cameras, pixels, strict=True)
    )
    by_first, by_second = (first * (second[0] @ essential)).sum(2), (second * (first[0] @ essential.T)).sum(2)
    slopes = np.concatenate([by_first[1:], by_second[1:]]) - by_first[0]
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.abs(by_first[0]) / np.linalg.norm(slopes, axis=0), nan=np.inf)


def thinned(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[spaced(len(rows), most)]


def spaced(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
