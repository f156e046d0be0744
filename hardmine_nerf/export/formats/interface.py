"""What a format is, what it can ask of the scene, and the flags that several formats share."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple, Protocol

import tyro

from hardmine_nerf.export.mesh.settings import MeshOptions
from hardmine_nerf.settings import UP_HELP, InputError, require_ranges, require_up
from hardmine_nerf.splats.settings import SplatSettings

if TYPE_CHECKING:
    from hardmine_nerf.export.frames import FieldRenderer
    from hardmine_nerf.export.mesh.making import Mesh
    from hardmine_nerf.export.scene_file import SceneFile
    from hardmine_nerf.export.splat_scene import PlacedSplats, SplatScene
    from hardmine_nerf.geometry.poses import Similarity
    from hardmine_nerf.geometry.subject import Subject

MAKER = "hardmine-nerf"
"""What each file names as its maker."""
_BEHIND_SUBJECT = (0.85, 0.85, 0.85)
"""Both a white and a black object stand out against it."""
_SPLATS_HEIGHT, _FIELD_HEIGHT = 1080, 480
"""The field takes seconds for a frame of the first."""


@dataclass(frozen=True)
class SceneOptions:
    """The scene, in every output."""

    name: str | None = None
    """The scene's name. Left out, it is the run's experiment name."""
    subject: bool = False
    """Keep only the object that the cameras circle, without its surroundings or the surface that it stands on."""
    background: Annotated[str | None, tyro.conf.arg(metavar="COLOUR")] = None
    """The colour behind the scene: a name such as white, or a code such as '#20242c'. Light grey behind a subject."""
    up: Annotated[str | None, tyro.conf.arg(metavar="SIDE", help=UP_HELP)] = None
    height_metres: float | None = None
    """The real height of the subject, of a room, or of a survey's flight. The files are then in metres."""

    def __post_init__(self) -> None:
        require_ranges(self, "", height_metres=(1e-4, 1e4))
        require_up(self)
        self.background_colour()

    def background_colour(self) -> tuple[float, ...] | None:
        """sRGB, from 0 to 1. None leaves the run's own."""
        from PIL import ImageColor

        if self.background is None:
            return _BEHIND_SUBJECT if self.subject else None
        for spelling in (self.background.strip(), f"#{self.background.strip()}"):  # A shell drops what follows a #.
            with suppress(ValueError):
                *rgb, alpha = ImageColor.getcolor(spelling, "RGBA")  # type: ignore[misc]
                if alpha == 255 and max(rgb) <= 255:
                    return tuple(each / 255 for each in rgb)
        raise InputError(f"--background must be a colour such as white or '#20242c', not {self.background!r}")


class Source(Protocol):
    """A run or a `.nerf` file. Each form of its scene is only made when a format asks for it, and only once."""

    method: str | None
    """The run's. A `.nerf` file has none, and gives no splats."""
    options: SceneOptions

    def field(self) -> FieldRenderer:
        """At the best precision that there is, in scene coordinates. Its `stage` is the one that all outputs share."""

    def subject(self) -> Subject | None:
        """In scene coordinates, as the `field` is. None without `--subject`."""

    def to_upright(self) -> Similarity:
        """From scene coordinates to those of an upright file: y is up, and the subject's box is [-1, 1]^3.

        With `--height-metres`, the unit is a metre instead, and the foot of what it measures is at y = 0.
        """

    def scene_file(self, megabytes: float | None) -> SceneFile:
        """The quantised field."""

    def mesh(self, options: MeshOptions) -> Mesh:
        """In scene coordinates."""

    def splats(self, settings: SplatSettings) -> SplatScene:
        """Upright, and centred on the subject."""

    def upright_splats(self, settings: SplatSettings) -> PlacedSplats:
        """In the frame of `to_upright`."""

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
    scene_flags: tuple[str, ...] = ("up", "subject", "height_metres")
    """The fields of `SceneOptions` that change the file."""
    unused: Callable[[Source, Collection[str]], dict[str, str]] = lambda source, flags: {}
    """Those of its flags that change nothing for a source, beside the flags that are given, each with the reason."""
    needs_run: bool = False
    side_files: Callable[[Path], dict[Path, Callable[[Path], bool]]] = lambda path: {}
    """What `write` puts beside a path, each with its own `is_ours`."""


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


@dataclass(frozen=True)
class PictureOptions:
    """Pictures and videos."""

    height: int | None = None
    """In pixels. Left out, it is 1080, or 480 from a .nerf file."""
    width: int | None = None
    """In pixels. Left out, the picture is 16:9."""

    def __post_init__(self) -> None:
        require_ranges(self, "", height=(16, 4320), width=(16, 8192))

    def size(self, source: Source) -> tuple[int, int]:
        height = self.height or (_SPLATS_HEIGHT if source.method else _FIELD_HEIGHT)
        return self.width or round(height * 16 / 9), height


SPLAT_FLAGS = tuple(each.name for each in fields(SplatSettings))


def unused_without_splats(source: Source, flags: Collection[str]) -> dict[str, str]:
    return {} if source.method else dict.fromkeys(SPLAT_FLAGS, "a .nerf file gives no splats")


def unused_in_capture(source: Source, flags: Collection[str]) -> dict[str, str]:
    """Up still tells a subject from its ground."""
    stays = "capture_coordinates" in flags and "subject" not in flags
    return {"up": "--capture-coordinates leaves the scene as the capture has it"} if stays else {}


def unused_when_quantised(source: Source, flags: Collection[str]) -> dict[str, str]:
    return {} if source.method else {"megabytes": "a .nerf file is already quantised"}


def start_of(path: Path, size: int = 4096) -> bytes:
    with path.open("rb") as file:
        return file.read(size)
