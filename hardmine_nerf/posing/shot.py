"""What is known of a saved image before it has a pose."""

from typing import NamedTuple


class Fix(NamedTuple):
    """From GPS. It may be wrong, and is never stored."""

    latitude: float
    """In degrees north."""
    longitude: float
    """In degrees east."""
    altitude: float | None = None
    """In metres above the sea."""


class Shot(NamedTuple):
    """A clip's frames follow each other in a list of these, in the order of their times."""

    name: str
    """Of its copy."""
    origin: str
    """What the user knows it as."""
    camera: str = ""
    """The same for images of one size that seem to share their intrinsics. A zoom within a clip doesn't show in it."""
    clip: int | None = None
    """The number of the video that it is a frame of."""
    seconds: float | None = None
    """Its time in that video."""
    focal: float | None = None
    """A hint from EXIF, in pixels of the copy. It is plausible, but may be wrong."""
    is_spherical: bool = False
    """Whether its metadata calls it a 360° equirectangular image. Many such files don't."""
    gps: Fix | None = None


def kind_of(shots: list[Shot]) -> str:
    """What to call them in a message."""
    are_frames = {shot.clip is not None for shot in shots}
    return "images" if len(are_frames) > 1 else "frames" if True in are_frames else "photos"
