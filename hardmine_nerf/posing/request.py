"""What `mapping` and `colmap_process` agree on. Neither may import the other."""

from typing import Literal, NamedTuple

from hardmine_nerf.posing.shot import Shot

IMAGES, DATABASE, MAPPED, FINDINGS = "images", "database.db", "mapped", "findings.json"
"""In the work folder. `MAPPED` is the model, if there is any."""
PROGRESS = "progress: "
"""Starts a line of the process's output. A list in JSON follows: the share of the work that is done, and a note."""

Lens = Literal["auto", "ordinary", "wide", "fisheye", "360"]
Pair = tuple[int, int]
"""The indices of two shots, the lower first."""
Fault = Literal["still", "turntable", "panorama", "shallow", "misfit", "contradiction"]
Absence = Literal["featureless", "unmatched", "separate", "weak", "inconsistent"]


class Request(NamedTuple):
    shots: list[Shot]
    pairs: list[Pair]
    """To be matched, besides those that look alike."""
    lens: Lens
    threads: int


class Findings(NamedTuple):
    fault: Fault | None
    """What the evidence shows to be wrong with the whole. If there is a model all the same, it is only in doubt."""
    absent: dict[str, Absence]
    """Why each shot that has no pose has none."""
    lenses: list[Lens]
    """Those in use."""
    zoom: float = 1.0
    """The longest focal length over the shortest, among shots that seemed to share one."""
