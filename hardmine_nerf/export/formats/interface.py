"""What a format is, what it can ask of the scene, and the flags that several formats share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from hardmine_nerf.settings import require_ranges

if TYPE_CHECKING:
    from hardmine_nerf.export.frames import FieldRenderer
    from hardmine_nerf.export.scene_file import SceneFile
    from hardmine_nerf.export.splat_scene import PlacedSplats, SplatScene
    from hardmine_nerf.splats.settings import SplatSettings

MAKER = "hardmine-nerf"
"""What each file names as its maker."""


class Source(Protocol):
    """A run or a `.nerf` file. Each form of its scene is only made when a format asks for it."""

    method: str | None
    """The run's. A `.nerf` file has none, and gives no splats."""

    def field(self) -> FieldRenderer:
        """At the best precision that there is."""

    def scene_file(self, megabytes: float | None) -> SceneFile:
        """The quantised field."""

    def splats(self, settings: SplatSettings) -> SplatScene:
        """Upright, and centred on the subject."""

    def splats_in_capture(self, settings: SplatSettings) -> PlacedSplats:
        """Where the capture's poses have them."""


class Format(NamedTuple):
    ending: str
    description: str
    options: tuple[type, ...]
    """Dataclasses, whose fields are flags of the command."""
    write: Callable[..., None]
    """Takes the source, a path that stands in for the output, and an instance of each of the `options`."""
    is_ours: Callable[[Path], bool]
    """Whether `write` made a file, which a later export may then replace."""


@dataclass(frozen=True)
class SizeOptions:
    """File size."""

    megabytes: float | None = None
    """The most that a run's page or .nerf may take. Left out, a .nerf takes 3, or 0.256 for ensemble-nerf."""

    def __post_init__(self) -> None:
        require_ranges(self, "", megabytes=(0.01, 200))


@dataclass(frozen=True)
class FrameOptions:
    """Coordinates."""

    capture_coordinates: bool = False
    """Leave the scene where the capture's poses have it. The file then tells where a geo-referenced capture is."""


def start_of(path: Path, size: int = 4096) -> bytes:
    with path.open("rb") as file:
        return file.read(size)
