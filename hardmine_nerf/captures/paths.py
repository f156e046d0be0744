"""Finds the files that a capture names, as they are on disk."""

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath

from hardmine_nerf.captures.record import Copies
from hardmine_nerf.settings import InputError

IMAGE_ENDINGS = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".avif", ".ppm", ".pgm", ".tga", ".jp2")
MAX_PATH = 4096
_MOST_FOLDERS_DROPPED = 32


def as_posix(written: str) -> PurePosixPath:
    return PurePosixPath(written.strip().replace("\\", "/"))


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Finder:
    """Lists each folder once, so make a new one for each reading."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def listing(self, folder: Path) -> dict[str, list[str]]:
        """The names in a folder, by their folded form."""
        if folder not in self._listings:
            names = defaultdict(list)
            try:
                for name in sorted(os.listdir(folder)):
                    names[folded(name)].append(name)
            except (OSError, ValueError):
                pass
            self._listings[folder] = dict(names)
        return self._listings[folder]

    def spelled(self, written: str, endings: tuple[str, ...] = ("",)) -> Path | None:
        """The file, whatever its slashes, letter case or encoding of accents, with the first ending that fits."""
        if os.path.isfile(self.root / (written + endings[0])):
            return self.root / (written + endings[0])
        path = as_posix(written)
        folder: Path | None = self.root
        for part in path.parent.parts:
            folder = folder and (folder / part if part in ("/", "..") else self._entry(folder, part))
        found = (self._entry(folder, path.name + ending) for ending in endings) if folder else ()
        return next((file for file in found if file and os.path.isfile(file)), None)

    def file(self, written: str, endings: tuple[str, ...] = ("",)) -> Path | None:
        """Also where the path starts in a folder above the capture, or on another machine."""
        parts = as_posix(written).parts
        tails = ("/".join(parts[start:]) for start in range(1, len(parts))[-_MOST_FOLDERS_DROPPED:])
        return next(filter(None, (self.spelled(each, endings) for each in (written, *tails))), None)

    def image(self, written: str) -> Path | None:
        """Also where the ending is left out, or the photos were converted to another type."""
        stem, ending = os.path.splitext(written)
        found = self.file(written, ("", *IMAGE_ENDINGS))
        return found or (self.file(stem, IMAGE_ENDINGS) if re.fullmatch(r"\.[A-Za-z]\w{1,3}", ending) else None)

    def copies(self, written: str, folder: str, flat: bool, exact: bool = False) -> Copies:
        """An image, and its namesakes in folders such as images_2.

        With `flat`, also those directly in FOLDER_2, where ns-process-data puts them wherever the originals are.
        With `exact`, no folder is dropped from the path.
        """
        original = self.spelled(written, ("", *IMAGE_ENDINGS)) if exact else self.image(written)
        inside = original and original.is_relative_to(self.root)
        parts = original.relative_to(self.root).parts if original and inside else as_posix(written).parts
        places = [(folder, parts[-1:])] if flat and parts else []
        places += [(parts[0], parts[1:])] if len(parts) > 1 else []
        found = {}
        for name, rest in places:
            for factor, small in self.downscaled_folders(name).items():
                stem = "/".join([small, *rest])
                copy = self.spelled(stem, ("", *IMAGE_ENDINGS)) or self.spelled(
                    os.path.splitext(stem)[0], IMAGE_ENDINGS
                )
                found.update({factor: copy} if copy else {})
        return {**found, 1: original} if original else found

    def downscaled_folders(self, name: str) -> dict[int, str]:
        listing, names = self.listing(self.root), {factor: folded(f"{name}_{factor}") for factor in (2, 3, 4, 6, 8, 16)}
        return {factor: listing[each][0] for factor, each in names.items() if each in listing}

    def _entry(self, folder: Path, name: str) -> Path | None:
        matches = self.listing(folder).get(folded(name), [])
        if len(matches) > 1 and name not in matches:
            raise InputError(f"{name} could be any of {', '.join(matches)} in {folder}")
        if matches:
            return folder / (name if name in matches else matches[0])
        # A folder that may be entered but not listed.
        return folder / name if not self.listing(folder) and os.path.exists(folder / name) else None


def have_distinct_names(written: list[str]) -> bool:
    paths = set(map(as_posix, written))
    return len({path.name for path in paths}) == len(paths)
