"""A frame's intrinsics, and the rays of every camera model."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float

from hardmine_nerf.captures.distortion import distort, undistort, unproject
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
"""The models that only COLMAP has."""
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
        rays = unproject(self.model, x, y, self.terms)
        lost = ~np.isfinite(rays).all(1)  # Outside a model's image circle, where a photo is black.
        rays[lost] = np.stack([x[lost], y[lost], np.full(lost.sum(), 1e-3)], 1)
        return rays * (1, -1, -1)

    def pixels(self, directions: Float[np.ndarray, "rays 3"]) -> Float[np.ndarray, "rays 2"]:
        """The inverse of `directions`, for `OPENCV` and directions in view."""
        u, v = directions[:, 0] / -directions[:, 2], directions[:, 1] / directions[:, 2]
        x, y, *_ = distort(u, v, self.terms)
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
        u, v = undistort(x, y, self.terms)
        again_x, again_y, *_ = distort(u, v, self.terms)
        return not ((np.hypot(again_x - x, again_y - y) * self.fx < 1) & (u * x + v * y >= 0)).all()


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
