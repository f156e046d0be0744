"""The limits of a refining run."""

import math
from dataclasses import dataclass

from hardmine_nerf.settings import require_positive, require_ranges

DEFAULT_SECONDS, DEFAULT_SPLATS = 60.0, 150_000
FEWEST_SPLATS, MOST_SPLATS = 100, 10_000_000


@dataclass
class SplatSettings:
    """Splats are refined once, and kept with the run."""

    max_seconds: float | None = None
    """Refine the splats for this long in all: 60 unless a limit is given. A higher limit goes on from the kept ones."""
    max_steps: int | None = None
    """Or for this many steps, of one view each. With both, the first that is reached."""
    max_splats: int | None = None
    """At most this many: 150,000, or as many as the kept ones were allowed."""

    def __post_init__(self) -> None:
        require_positive(self, "", "max_seconds")
        require_ranges(self, "", max_steps=(1, math.inf), max_splats=(FEWEST_SPLATS, MOST_SPLATS))
