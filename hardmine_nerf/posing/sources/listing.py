"""Sorts the files of the sources into photos and videos."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hardmine_nerf.posing.sources.photos import list_photos
from hardmine_nerf.settings import InputError


class Source(NamedTuple):
    path: Path
    origin: str
    """What the user knows it as. It doesn't tell where the file was."""


class Listing(NamedTuple):
    photos: list[Source]
    videos: list[Source]

    @property
    def files(self) -> list[Path]:
        return [each.path for each in (*self.photos, *self.videos)]


def list_sources(sources: Sequence[Path]) -> Listing:
    listing = Listing([], [])
    for source in sources:
        if not source.exists():
            raise InputError(f"{source} does not exist. Name a video, or a folder of photos")
        if source.is_file():
            listing.videos.append(Source(source, source.name))
        else:
            listing.photos.extend(Source(path, path.relative_to(source).as_posix()) for path in list_photos(source))
    return listing
