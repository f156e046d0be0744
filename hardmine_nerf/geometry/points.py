"""The sparse points that come with a capture, in the frame of its poses."""

from typing import NamedTuple

from jaxtyping import Float, Int
from torch import Tensor


class PointCloud(NamedTuple):
    positions: Float[Tensor, "points 3"]
    errors: Float[Tensor, " points"] | None = None
    """Mean reprojection errors, in pixels of the posed photos."""
    track_lengths: Int[Tensor, " points"] | None = None
    """How many photos each point was triangulated from."""


class SeenPoints(NamedTuple):
    """What one view has of a cloud. All views of a capture share the `cloud` object."""

    cloud: PointCloud
    indices: Int[Tensor, " seen"] | None = None
    """The points whose tracks include this view. None if the capture has no tracks."""
