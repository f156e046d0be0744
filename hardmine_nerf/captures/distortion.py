"""From normalised image coordinates to rays, for each camera model. The terms' order is that of `cameras.TERMS`."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from numpy.polynomial.polynomial import polyval

Coordinate = Float[np.ndarray, " rays"]
Plane = tuple[Coordinate, Coordinate]
Terms = tuple[float, ...]

_NEWTON_STEPS, _MOST_DAMPED_STEPS = 10, 100
_DIFFERENCE = 1e-7


def unproject(model: str, x: Coordinate, y: Coordinate, terms: Terms) -> Float[np.ndarray, "rays 3"]:
    """In OpenCV's camera axes, and not finite where a model has no ray. All but `OPENCV`'s have unit length."""
    if model == "EQUIRECTANGULAR":
        level = np.cos(np.pi * y)
        return np.stack([np.sin(np.pi * x) * level, np.sin(np.pi * y), np.cos(np.pi * x) * level], 1)
    if model in _COLMAP_MODELS:
        with np.errstate(all="ignore"):
            rays = _COLMAP_MODELS[model](x, y, terms)
            return rays / np.linalg.norm(rays, axis=1, keepdims=True)
    return (_equidistant if model == "OPENCV_FISHEYE" else _pinhole)(*undistort(x, y, terms))


def distort(u: Coordinate, v: Coordinate, terms: Terms) -> tuple[np.ndarray, ...]:
    """Radial and tangential distortion (Brown 1966, "Decentering Distortion of Lenses").

    Gives x and y, then the Jacobian, which is symmetric: dx/du, dx/dv and dy/dv.
    """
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


def undistort(x: Coordinate, y: Coordinate, terms: Terms) -> Plane:
    """The inverse of `distort`, by Newton's method with as many steps as Nerfstudio takes."""
    u, v = x, y
    for _ in range(_NEWTON_STEPS if any(terms) else 0):
        with np.errstate(all="ignore"):
            at_x, at_y, a, b, d = distort(u, v, terms)
            off_x, off_y, determinant = at_x - x, at_y - y, a * d - b * b
            inverse = np.where(np.abs(determinant) > 1e-3, 1 / determinant, 0)
            u, v = u - (d * off_x - b * off_y) * inverse, v - (a * off_y - b * off_x) * inverse
        if (np.abs(off_x) + np.abs(off_y)).max(initial=0) < 1e-5:  # The step just taken has squared that.
            break
    return u, v


def _pinhole(u: Coordinate, v: Coordinate) -> np.ndarray:
    return np.stack([u, v, np.ones_like(u)], 1)


def _equidistant(u: Coordinate, v: Coordinate) -> np.ndarray:
    """The radius is the angle from the axis (Kannala and Brandt 2006, eq. 3)."""
    angles = np.hypot(u, v).clip(max=np.pi)
    sideways = np.sinc(angles / np.pi)
    return np.stack([u * sideways, v * sideways, np.cos(angles)], 1)


def _invert(distortion: Callable[[Coordinate, Coordinate], Plane], x: Coordinate, y: Coordinate) -> Plane:
    """Newton's method with finite differences. NaN where it doesn't converge.

    As in COLMAP, a step is at most a tenth of the radius, so that it doesn't leap to another root.
    """
    found, active = np.full((2, len(x)), np.nan), np.arange(len(x))
    u, v = x, y = x.astype(float), y.astype(float)
    for _ in range(_MOST_DAMPED_STEPS):
        at = np.array(distortion(u, v))
        (a, c), (b, d) = (np.array([distortion(u + _DIFFERENCE, v), distortion(u, v + _DIFFERENCE)]) - at) / _DIFFERENCE
        off_x, off_y = at[0] - x[active], at[1] - y[active]
        step = np.array([d * off_x - b * off_y, a * off_y - c * off_x]) / (a * d - b * c)
        length = np.hypot(*step)
        u, v = (u, v) - step * np.minimum(0.1 * np.hypot(u, v).clip(min=1) / length, 1)
        done = length < 1e-5
        found[:, active[done]] = u[done], v[done]
        u, v, active = u[~done], v[~done], active[~done]
        if not len(active):
            break
    return found[0], found[1]


def _tangential(u: Coordinate, v: Coordinate, p1: float, p2: float) -> Plane:
    r = u * u + v * v
    return 2 * p1 * u * v + p2 * (r + 2 * u * u), 2 * p2 * u * v + p1 * (r + 2 * v * v)


def _full_opencv(x: Coordinate, y: Coordinate, terms: Terms) -> np.ndarray:
    """OpenCV's rational model."""
    k1, k2, p1, p2, k3, k4, k5, k6 = terms

    def distortion(u: Coordinate, v: Coordinate) -> Plane:
        r, (du, dv) = u * u + v * v, _tangential(u, v, p1, p2)
        radial = polyval(r, (1, k1, k2, k3)) / polyval(r, (1, k4, k5, k6))
        return u * radial + du, v * radial + dv

    return _pinhole(*_invert(distortion, x, y))


def _thin_prism_fisheye(x: Coordinate, y: Coordinate, terms: Terms) -> np.ndarray:
    """The thin prism terms are those of Weng, Cohen and Herniou 1992."""
    k1, k2, p1, p2, k3, k4, sx1, sy1 = terms

    def distortion(u: Coordinate, v: Coordinate) -> Plane:
        r, (du, dv) = u * u + v * v, _tangential(u, v, p1, p2)
        radial = polyval(r, (1, k1, k2, k3, k4))
        return u * radial + du + sx1 * r, v * radial + dv + sy1 * r

    return _equidistant(*_invert(distortion, x, y))


def _fisheye624(x: Coordinate, y: Coordinate, terms: Terms) -> np.ndarray:
    """Project Aria's model: the tangential and thin prism terms apply after the radial ones."""
    *radial_terms, p0, p1, s0, s1, s2, s3 = terms

    def distortion(u: Coordinate, v: Coordinate) -> Plane:
        radial = polyval(u * u + v * v, (1, *radial_terms))
        u, v = u * radial, v * radial
        r, (du, dv) = u * u + v * v, _tangential(u, v, p1, p0)
        return u + du + r * (s0 + r * s1), v + dv + r * (s2 + r * s3)

    return _equidistant(*_invert(distortion, x, y))


def _field_of_view(x: Coordinate, y: Coordinate, terms: Terms) -> np.ndarray:
    """Devernay and Faugeras 2001, "Straight Lines Have to Be Straight": tan(angle) = tan(r w) / (2 tan(w / 2))."""
    (omega,) = terms
    phase = np.hypot(x, y) * omega
    sideways = np.sinc(phase / np.pi) * np.cos(omega / 2) / np.sinc(omega / (2 * np.pi))
    return np.stack([x * sideways, y * sideways, np.cos(phase)], 1)


def _division(x: Coordinate, y: Coordinate, terms: Terms) -> np.ndarray:
    """Fitzgibbon 2001, "Simultaneous Linear Estimation of Multiple View Geometry and Lens Distortion"."""
    return np.stack([x, y, 1 + terms[0] * (x * x + y * y)], 1)


def _enhanced_unified(x: Coordinate, y: Coordinate, terms: Terms) -> np.ndarray:
    """Khomutenko et al. 2016, "An Enhanced Unified Camera Model"."""
    alpha, beta = terms
    r = beta * (x * x + y * y)
    return np.stack([x, y, (1 - alpha * alpha * r) / (alpha * np.sqrt(1 - (2 * alpha - 1) * r) + 1 - alpha)], 1)


_COLMAP_MODELS = {
    "FULL_OPENCV": _full_opencv,
    "FOV": _field_of_view,
    "THIN_PRISM_FISHEYE": _thin_prism_fisheye,
    "RAD_TAN_THIN_PRISM_FISHEYE": _fisheye624,
    "DIVISION": _division,
    "EUCM": _enhanced_unified,
}
