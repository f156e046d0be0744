"""What a user can set about the losses."""

import math
from dataclasses import dataclass, fields

from hardmine_nerf.settings import require_ranges


@dataclass(frozen=True)
class LossSettings:
    """The weight of each loss beside the colours'. 0 leaves it out."""

    depth_prior: float = 0.004
    """On rays that terminate far from the sparse points or depth maps, as a run with the geometry prior starts."""

    def __post_init__(self) -> None:
        require_ranges(self, "pipeline.losses.", **{each.name: (0, math.inf) for each in fields(self)})
