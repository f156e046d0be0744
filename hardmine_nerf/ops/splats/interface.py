"""Gaussian splats, a camera, and the conventions by which the usual viewers draw the one through the other."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.ops.shapes import expect

BLUR = 0.3
"""Added to a projected splat's variance, in square pixels."""
MIN_ALPHA, MAX_OPACITY = 1 / 255, 0.999
FRUSTUM_MARGIN = 1.3
"""The projection's Jacobian is taken no farther off the axis than this many half fields of view."""
HARMONIC_0 = 0.5 / math.sqrt(math.pi)
"""A splat's mean colour is 0.5 plus this times its first coefficient."""


class Splats(NamedTuple):
    """As in Kerbl et al. 2023, section 4. Colours are sRGB, and are blended as they are."""

    means: Float[Tensor, "splats 3"]
    log_scales: Float[Tensor, "splats 3"]
    """Of the standard deviations along the splat's own axes."""
    quats: Float[Tensor, "splats 4"]
    """w, x, y, z, of any length."""
    opacity_logits: Float[Tensor, " splats"]
    harmonics: Float[Tensor, "splats coefficients 3"]
    """1, 4, 9 or 16 coefficients, in the order and with the signs of `formulas.harmonics`."""

    @property
    def size(self) -> int:
        return len(self.means)

    def take(self, which: Tensor | slice) -> "Splats":
        return Splats(*(part[which] for part in self))

    @staticmethod
    def join(groups: Sequence["Splats"]) -> "Splats":
        return Splats(*(torch.cat(parts) for parts in zip(*groups, strict=True)))

    def check_shapes(self) -> None:
        coefficients = self.harmonics.shape[1] if self.harmonics.ndim == 3 else 0
        if coefficients not in (1, 4, 9, 16):
            raise ValueError(
                f"harmonics must have the shape [splats, 1, 4, 9 or 16, 3], not {list(self.harmonics.shape)}"
            )
        for name, part, shape in zip(self._fields, self, ((3,), (3,), (4,), (), (coefficients, 3)), strict=True):
            expect(name, part, self.size, *shape)


class PinholeCamera(NamedTuple):
    pose: Float[Tensor, "3 4"]
    """Camera to world, in Nerfstudio's axes: x right, y up, and looking along -z."""
    fx: float
    fy: float
    cx: float
    cy: float
    """From the top left corner of the picture, whose pixels have their centres at half-integers."""
    width: int
    height: int
    near: float = 0.01
    """A splat whose centre is at a lesser depth is not drawn."""
    blur: float = BLUR

    def world_to_camera(self) -> tuple[Float[Tensor, "3 3"], Float[Tensor, "3"]]:
        """The rotation to OpenCV's axes (y down, z forward), and the camera's position."""
        pose = self.pose.detach().cpu().double()
        return (torch.nn.functional.normalize(pose[:, :3], dim=0) * pose.new_tensor([1, -1, -1])).T, pose[:, 3]

    def slope_limits(self) -> tuple[float, float]:
        """Of x/z and y/z in the projection's Jacobian."""
        return FRUSTUM_MARGIN * self.width / (2 * self.fx), FRUSTUM_MARGIN * self.height / (2 * self.fy)


class SplatImage(NamedTuple):
    colours: Float[Tensor, "height width 3"]
    """Over black, and not clamped to 1."""
    opacities: Float[Tensor, "height width"]
    depths: Float[Tensor, "height width"]
    """The weighted mean of the splats' depths along the optical axis, or 0 where there is none. No gradient."""
