"""A frame's intrinsics, and the rays of every camera model."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float

from hardmine_nerf.captures.images import Size
from hardmine_nerf.geometry.pixel_table import Lens, lattice_pixels
from hardmine_nerf.settings import InputError

OPENCV_TERMS = ("k1", "k2", "k3", "k4", "p1", "p2")
"""As Nerfstudio has them: k4 is a fourth radial term, where OpenCV's own is the first of a divisor."""
OFF_CENTRE_MODELS = ("OMNIDIRECTIONALSTEREO_L", "OMNIDIRECTIONALSTEREO_R", "VR180_L", "VR180_R", "ORTHOPHOTO")
"""Their rays start away from the camera's centre, and Nerfstudio makes them."""
COLMAP_TERMS = {
    "FULL_OPENCV": ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"),
    "FOV": ("omega",),
    "THIN_PRISM_FISHEYE": ("k1", "k2", "p1", "p2", "k3", "k4", "sx1", "sy1"),
    "RAD_TAN_THIN_PRISM_FISHEYE": ("k0", "k1", "k2", "k3", "k4", "k5", "p0", "p1", "s0", "s1", "s2", "s3"),
    "DIVISION": ("k1",),
    "EUCM": ("alpha", "beta"),
}
"""The models whose rays pycolmap makes."""
TERMS = {
    **dict.fromkeys(("OPENCV", "OPENCV_FISHEYE", *OFF_CENTRE_MODELS), OPENCV_TERMS),
    "EQUIRECTANGULAR": (),
    **COLMAP_TERMS,
}
SPECIAL_CASES = {
    **dict.fromkeys(("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL"), "OPENCV"),
    **dict.fromkeys(("SIMPLE_FISHEYE", "FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE"), "OPENCV_FISHEYE"),
    "SIMPLE_DIVISION": "DIVISION",
    "FISHEYE624": "RAD_TAN_THIN_PRISM_FISHEYE",
}

MAX_SIDE = 65_535
_FOCAL_RANGE = (0.01, 10_000)
"""In units of the image's longer side: from a field of view of 178 degrees to one of 20 arcseconds."""
_MAX_OFF_CENTRE = 10
"""Of the principal point, in the same unit. A crop can leave it outside the image."""
_MAX_TERM = 1e6
_NEWTON_STEPS = 10


class Camera(NamedTuple):
    model: str
    """One of `TERMS`."""
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    terms: tuple[float, ...]
    lit_radius: float | None = None
    """Of a fisheye's image circle, in pixels."""

    @property
    def size(self) -> Size:
        return self.width, self.height

    def directions(self, pixels: Float[np.ndarray, "rays 2"]) -> Float[np.ndarray, "rays 3"]:
        """From (x, y) to OpenGL's camera axes. `OPENCV`'s end on the image plane, where interpolation is exact."""
        x, y = (pixels[:, 0] - self.cx) / self.fx, (pixels[:, 1] - self.cy) / self.fy
        if self.model == "EQUIRECTANGULAR":
            level = np.cos(np.pi * y)
            rays = np.stack([np.sin(np.pi * x) * level, np.sin(np.pi * y), np.cos(np.pi * x) * level], 1)
        elif self.model in COLMAP_TERMS:
            rays = self._colmap_rays(pixels)
        else:
            u, v = _undistorted(x, y, self.terms)
            rays = _equidistant(u, v) if self.model == "OPENCV_FISHEYE" else np.stack([u, v, np.ones_like(u)], 1)
        lost = ~np.isfinite(rays).all(1)  # Outside a model's image circle, where a photo is black.
        rays[lost] = np.stack([x[lost], y[lost], np.full(lost.sum(), 1e-3)], 1)
        return rays * (1, -1, -1)

    def pixels(self, directions: Float[np.ndarray, "rays 3"]) -> Float[np.ndarray, "rays 2"]:
        """The inverse of `directions`, for `OPENCV` and directions in view."""
        u, v = directions[:, 0] / -directions[:, 2], directions[:, 1] / directions[:, 2]
        x, y, *_ = _distorted(u, v, self.terms)
        return np.stack([x * self.fx + self.cx, y * self.fy + self.cy], 1)

    def lens(self, size: Size) -> Lens:
        """For the photo resized to `size`."""
        lattice = lattice_pixels(*size)
        pixels = lattice.flip(-1).reshape(-1, 2).double().numpy() * np.divide(self.size, size)
        directions = torch.from_numpy(self.directions(pixels)).float().view(*lattice.shape[:2], 3)
        return Lens(*size, torch.zeros_like(directions), directions)

    def folds_over(self) -> bool:
        """Whether the distortion turns back inside the image, so that the outer pixels have no ray."""
        if self.model != "OPENCV":
            return False
        x, y = np.meshgrid(np.linspace(0.02, 0.98, 5) * self.width, np.linspace(0.02, 0.98, 5) * self.height)
        x, y = (x - self.cx) / self.fx, (y - self.cy) / self.fy
        u, v = _undistorted(x, y, self.terms)
        again_x, again_y, *_ = _distorted(u, v, self.terms)
        return not ((np.hypot(again_x - x, again_y - y) * self.fx < 1) & (u * x + v * y >= 0)).all()

    def _colmap_rays(self, pixels: np.ndarray) -> np.ndarray:
        import pycolmap

        params = [self.fx, self.fy, self.cx, self.cy, *self.terms]
        camera = pycolmap.Camera(model=self.model, width=self.width, height=self.height, params=params)
        pixels = np.ascontiguousarray(pixels, np.float64)
        plane = camera.cam_from_img(pixels)
        rays = np.column_stack([plane, np.ones(len(plane))])
        if self.model.endswith("FISHEYE"):
            # Beyond 90 degrees there is no image plane, and COLMAP gives the angles themselves.
            beyond = np.linalg.norm(camera.img_from_cam(rays) - pixels, axis=1) > 0.5
            rays[beyond] = _equidistant(*plane[beyond].T)
        return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def make_camera(where: str, model: str, size: Size, values: Mapping[str, float]) -> Camera:
    """`values` has fl_x, fl_y, cx and cy, and any of the model's terms."""
    model = SPECIAL_CASES.get(model, model)
    if model == "FULL_OPENCV" and not any(values.get(name) for name in ("k4", "k5", "k6")):
        model = "OPENCV"
    if not (min(size) >= 1 and max(size) <= MAX_SIDE):
        raise InputError(f'{where}: "w" and "h" must be from 1 to {MAX_SIDE:,}, not {size[0]} and {size[1]}')
    side = max(size)
    # An orthophoto's focal length is in pixels to a unit of length, which may be any.
    focal_range = (1e-9, 1e9) if model == "ORTHOPHOTO" else tuple(side * end for end in _FOCAL_RANGE)
    reach = _MAX_OFF_CENTRE * side
    ranges = {"fl_x": focal_range, "fl_y": focal_range, "cx": (-reach, reach), "cy": (-reach, reach)}
    for key, (low, high) in {**ranges, **dict.fromkeys(TERMS[model], (-_MAX_TERM, _MAX_TERM))}.items():
        if not low <= values.get(key, 0) <= high:
            unit = f" pixels for an image of {size[0]} x {size[1]}" if key in ranges else ""
            raise InputError(f'{where}: "{key}" must be from {low:g} to {high:g}{unit}, not {values[key]:g}')
    terms = tuple(float(values.get(name, 0)) for name in TERMS[model])
    return Camera(model, *size, values["fl_x"], values["fl_y"], values["cx"], values["cy"], terms)


def _equidistant(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    angles = np.hypot(u, v).clip(max=np.pi)
    sideways = np.sinc(angles / np.pi)
    return np.stack([u * sideways, v * sideways, np.cos(angles)], 1)


def _distorted(u: np.ndarray, v: np.ndarray, terms: tuple[float, ...]) -> tuple[np.ndarray, ...]:
    """x and y, then the Jacobian, which is symmetric: dx/du, dx/dv and dy/dv."""
    k1, k2, k3, k4, p1, p2 = terms
    uu, uv, vv = u * u, u * v, v * v
    r = uu + vv
    radial = 1 + r * (k1 + r * (k2 + r * (k3 + r * k4)))
    slope = 2 * k1 + r * (4 * k2 + r * (6 * k3 + r * (8 * k4)))
    return (
        u * radial + 2 * p1 * uv + p2 * (r + 2 * uu),
        v * radial + 2 * p2 * uv + p1 * (r + 2 * vv),
        radial + slope * uu + 2 * p1 * v + 6 * p2 * u,
        slope * uv + 2 * p1 * u + 2 * p2 * v,
        radial + slope * vv + 2 * p2 * u + 6 * p1 * v,
    )


def _undistorted(x: np.ndarray, y: np.ndarray, terms: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method. Not pycolmap's, whose models lack the fourth radial term and rays beyond 90 degrees."""
    u, v = x, y
    for _ in range(_NEWTON_STEPS if any(terms) else 0):
        with np.errstate(all="ignore"):
            at_x, at_y, a, b, d = _distorted(u, v, terms)
            off_x, off_y, determinant = at_x - x, at_y - y, a * d - b * b
            inverse = np.where(np.abs(determinant) > 1e-3, 1 / determinant, 0)
            u, v = u - (d * off_x - b * off_y) * inverse, v - (a * off_y - b * off_x) * inverse
        if (np.abs(off_x) + np.abs(off_y)).max(initial=0) < 1e-5:  # The step just taken has squared that.
            break
    return u, v
