"""The sparse points that come with a capture, in the frame of its poses."""

from typing import NamedTuple

import torch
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


def joined(given: list[SeenPoints], found: list[SeenPoints]) -> list[SeenPoints]:
    """The `found` points count as being as good as the usual `given` one."""
    first, added = given[0].cloud, found[0].cloud.positions
    marks = (None if each is None else torch.cat([each, each.median().expand(len(added))]) for each in first[1:])
    cloud, none = PointCloud(torch.cat([first.positions, added]), *marks), torch.zeros(0, dtype=torch.long)

    def indices(seen: SeenPoints) -> Tensor:
        return none if seen.indices is None else seen.indices

    return [
        SeenPoints(cloud, torch.cat([indices(one), indices(other) + len(first.positions)]))
        for one, other in zip(given, found, strict=True)
    ]
