"""Moves a rough matte's edge to where the photo has it, and takes the background's colour out of that edge.

A pixel is a mix of the object's and the background's colours nearby. Its alpha is how far it lies along the line
between them (Smith and Blinn 1996, "Blue Screen Matting"), which counts for as much as the two differ.
"""

import cv2
import numpy as np
from jaxtyping import Float, UInt8

_NOISE = 0.04
"""Colours that differ by less say nothing."""
_SHARPENING = 1.5
"""Errors in the two colours would otherwise leave a faint halo outside the edge, and holes inside it."""


def matted(
    rgb: UInt8[np.ndarray, "height width 3"], rough: Float[np.ndarray, "height width"], doubt: float
) -> UInt8[np.ndarray, "height width 4"]:
    """Premultiplied. The `rough` alpha's edge may be off by `doubt` pixels."""
    colours, inside = rgb.astype(np.float32) / 255, (rough > 0.5).view(np.uint8)
    depths, gaps = (cv2.distanceTransform(each, cv2.DIST_L2, 3) for each in (inside, 1 - inside))
    band = np.nonzero(depths + gaps <= doubt + 0.5)
    # A part that is thinner than the doubt still has a middle.
    ridge = (depths > 0) & (depths >= cv2.dilate(depths, np.ones((5, 5), np.uint8)))
    moments = np.dstack([colours, cv2.transform(colours * colours, np.ones((1, 3)))])
    front, front_variance = _nearby(moments, (depths > doubt + 0.5) | ridge, doubt, band)
    back, back_variance = _nearby(moments, gaps > doubt + 0.5, doubt, band)

    seen, line = colours[band], front - back
    contrast = (line * line).sum(1) + 1e-9
    along = ((seen - back) * line).sum(1) / contrast
    trust = contrast / (contrast + front_variance + back_variance + _NOISE**2)
    share = (rough[band] + trust * (along.clip(0, 1) - rough[band]))[:, None]
    own = (front + (seen - back - share * line) * share**2).clip(0, 1)
    share = ((share - 0.5) * _SHARPENING + 0.5).clip(0, 1)

    rgba = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA) * inside[..., None]
    rgba[band] = np.rint(255 * share * np.column_stack([own, np.ones(len(own))]))
    return rgba


def _nearby(
    moments: Float[np.ndarray, "height width 4"], known: np.ndarray, reach: float, at: tuple[np.ndarray, ...]
) -> tuple[Float[np.ndarray, "pixels 3"], Float[np.ndarray, " pixels"]]:
    """The mean colour of the known pixels around each of those, and its variance."""
    weights, size = known.astype(np.float32), (2 * round(3 * reach) + 1,) * 2
    sums, total = (cv2.GaussianBlur(each, size, reach)[at] for each in (moments * weights[..., None], weights))
    means = sums / total[:, None].clip(min=1e-12)
    return means[:, :3], np.where(total > 1e-6, (means[:, 3] - (means[:, :3] ** 2).sum(1)).clip(min=0), np.inf)
