"""Sorts the files of the sources into photos, videos, archives, an app's export, and what is left out."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from natsort import natsorted

from hardmine_nerf.captures.app_exports import AppExport, find_export
from hardmine_nerf.posing.layout import RESULTS, SCAN, TRANSFORMS, is_copy
from hardmine_nerf.posing.request import IMAGES
from hardmine_nerf.posing.sources.archives import ARCHIVE_ENDINGS, is_litter, unpack
from hardmine_nerf.posing.sources.maps import find_maps
from hardmine_nerf.posing.sources.raw import RAW_ENDINGS
from hardmine_nerf.posing.sources.source import Source
from hardmine_nerf.settings import InputError

MAX_PHOTOS = 1000
_PHOTO_ENDINGS = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".heic", ".heif", ".hif", ".avif", ".tif", ".tiff", ".webp"),
    *(".bmp", ".jp2", ".ppm", ".pgm", ".tga", *RAW_ENDINGS),
}
_VIDEO_ENDINGS = {
    *(".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".m2t", ".ts", ".mpg", ".mpeg", ".3gp"),
    *(".3g2", ".wmv", ".flv", ".mxf", ".ogv", ".dv", ".vob", ".mod", ".h264", ".h265", ".hevc", ".y4m"),
}
_FORMAT_FOLDERS = {"raw", "raws", "jpg", "jpgs", "jpeg", "jpegs", *(ending[1:] for ending in RAW_ENDINGS)}


@dataclass
class Listing:
    photos: list[Source] = field(default_factory=list)
    videos: list[Source] = field(default_factory=list)
    archives: list[Source] = field(default_factory=list)
    exports: list[tuple[Source, AppExport]] = field(default_factory=list)
    """Each with the folder that it was found in. Their photos are among the others."""
    left_out: dict[str, list[Source]] = field(default_factory=lambda: defaultdict(list))
    """By the reason, which follows "as"."""

    @property
    def files(self) -> list[Path]:
        """All that the capture may be made from."""
        used = [each.path for each in (*self.photos, *self.videos, *self.archives)]
        return used + [file for _, export in self.exports for file in export.files()]


def list_sources(sources: Sequence[Path]) -> Listing:
    """Archives stay closed, as a second try doesn't need them."""
    listing = Listing()
    for path in sources:
        if not path.exists():
            raise InputError(f"{path} does not exist. Name a video, or a folder of photos")
        source, ending = Source(path, path.name, str(path)), path.suffix.lower()
        if path.is_dir():
            several = sum(each.is_dir() for each in sources) > 1
            _add_folder(listing, source._replace(origin=path.resolve().name if several else ""))
        elif ending in (".xml", ".csv") and (export := find_export(path.parent, path)):
            beside = Source(path.parent, "", str(path.parent))
            if len(sources) == 1:
                _add_folder(listing, beside, export)
            else:
                listing.exports.append((beside, export))
        elif ending in _PHOTO_ENDINGS:
            listing.photos.append(source)
        elif ending in ARCHIVE_ENDINGS:
            listing.archives.append(source)
        elif ending in (".7z", ".rar", ".tar", ".gz", ".tgz", ".xz", ".bz2"):
            raise InputError(f"{path} is an archive, but no zip. Unpack it, and name the folder")
        else:  # ffmpeg knows more kinds of video than any list.
            listing.videos.append(source)
    return _weeded(listing)


@contextmanager
def unpacked(listing: Listing) -> Iterator[Listing]:
    """Not into the output folder, which must never hold the originals' metadata."""
    with tempfile.TemporaryDirectory(prefix="hardmine-nerf-") as scratch:
        archives, listing.archives = listing.archives, []
        for number, archive in enumerate(archives):
            (folder := Path(scratch, str(number))).mkdir()
            unpack(archive, folder)
            _add_folder(listing, Source(folder, archive.origin if len(archives) > 1 else "", archive.label))
        if listing.archives:
            listing.left_out["zips within a zip"] += listing.archives
        yield _weeded(listing) if archives else listing


def list_photos(folder: Path) -> list[Path]:
    """Also those in folders within it."""
    return [each.path for each in list_sources([folder]).photos]


def _add_folder(listing: Listing, folder: Source, export: AppExport | None = None) -> None:
    if export := export or find_export(folder.path):
        listing.exports.append((folder, export))
    if export and export.photo_folder:  # All else in such an export is the app's own work.
        listing.photos += [folder.within(each) for each in export.photos if each.suffix.lower() in _PHOTO_ENDINGS]
        return
    read, found = export.files() if export else [], _without_copies(listing, folder, _visible(folder.path))
    files = [folder.within(path) for path in found if path not in read]
    photos, videos, archives = (
        [each for each in files if each.path.suffix.lower() in endings]
        for endings in (_PHOTO_ENDINGS, _VIDEO_ENDINGS, ARCHIVE_ENDINGS)
    )
    listing.photos += photos
    listing.videos += videos
    if photos or videos:  # They are likely to be what it was unpacked to.
        listing.left_out["zips beside other footage (to use one, name it)"] += archives
    else:
        listing.archives += archives
    known = {*photos, *videos, *archives}
    listing.left_out["neither photos nor videos"] += [each for each in files if each not in known]


def _visible(folder: Path) -> list[Path]:
    found: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not is_litter(name)]
        if Path(parent, SCAN).is_dir():
            names = [name for name in names if f"{Path(name).stem}.spz" not in names]  # Its picture is no photo.
            folders[:] = [name for name in folders if not Path(parent, name, TRANSFORMS).exists()]
        found += (Path(parent, name) for name in names if not is_litter(name))
    return natsorted(path for path in found if path.is_file())


def _without_copies(listing: Listing, folder: Source, found: list[Path]) -> list[Path]:
    """An earlier capture's files are passed over, unless it is all there is, and its poses are to be found again."""
    copies = {path for path in found if path.parent != folder.path and is_copy(path)}
    full_size = sorted({path.parent for path in copies if path.parent.name == IMAGES})
    results = {each.parent / name for each in full_size for name in RESULTS if name != IMAGES}
    others = [path for path in found if path not in copies and results.isdisjoint((path, *path.parents))]
    if len(full_size) == 1 and not any(path.suffix.lower() in _PHOTO_ENDINGS | _VIDEO_ENDINGS for path in others):
        return [path for path in found if path.parent == full_size[0]]
    listing.left_out["an earlier capture's copies (to use them, name one)"] += map(folder.within, full_size)
    return others


def _weeded(listing: Listing) -> Listing:
    """Of files that were named twice, maps, and raw files that the camera has developed too."""
    for files in (listing.photos, listing.videos, listing.archives):
        files[:] = {os.path.realpath(each.path): each for each in files}.values()
    maps = find_maps(listing.photos)
    raws = {each for each in listing.photos if each.path.suffix.lower() in RAW_ENDINGS}
    developed = {_shutter_press(each.path) for each in listing.photos if each not in raws and each not in maps}
    twins = {each for each in raws if _shutter_press(each.path) in developed}
    for reason, files_out in (("depth, confidence or mask maps", maps), ("raw twins of other photos", twins)):
        listing.left_out[reason] += [each for each in listing.photos if each in files_out]
        listing.photos = [each for each in listing.photos if each not in files_out]
    return listing


def _shutter_press(photo: Path) -> tuple[str, ...]:
    """The same for a raw file and its JPEG, also in folders RAW and JPG, and under a Pixel's two names."""
    name = photo.stem.casefold().partition(".raw-")[0]
    return (*(part for part in photo.parent.parts if part.lower() not in _FORMAT_FOLDERS), name)
