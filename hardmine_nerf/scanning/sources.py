"""What a scan is made from: whether it has poses, its name, and a fingerprint that survives a move or a copy."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hardmine_nerf.captures.colmap.search import find_models
from hardmine_nerf.captures.reader import read_capture
from hardmine_nerf.posing.sources.listing import list_sources
from hardmine_nerf.settings import InputError

_PIECES, _PIECE_BYTES = 32, 1 << 20
"""Of a larger file, only so many pieces are read."""


class Origin(NamedTuple):
    name: str
    """Fit for a file."""
    fingerprint: str
    capture: Path | None
    """The source itself, if it has poses."""
    files: list[Path]


def read_origin(sources: Sequence[Path], posing_flags: object) -> Origin:
    first = Path(os.path.abspath(sources[0]))
    try:
        if len(sources) == 1 and _has_poses(first):
            frames = read_capture(sources[0]).frames
            files = [file for frame in frames for file in (*frame.images.values(), *(frame.masks or {}).values())]
            poses = [(frame.pose.tolist(), frame.camera) for frame in frames]
            return Origin(_name(first.parent if first.is_file() else first), _fingerprint(files, poses), first, files)
        files = list_sources(sources).files
        return Origin(_name(first), _fingerprint(files, posing_flags), None, files)
    except OSError as error:
        raise InputError(f"{error.filename or sources[0]} can't be read ({error.strerror})") from error


def count_photos(capture: Path) -> int:
    return sum(bool(frame.images) for frame in read_capture(capture).frames)


def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _has_poses(source: Path) -> bool:
    if source.is_file():
        return source.suffix.lower() == ".json"
    return any((source / name).is_file() for name in ("transforms.json", "transforms_train.json")) or bool(
        find_models(source)
    )


def _name(source: Path) -> str:
    name = (source.name if source.is_dir() else source.stem).encode(errors="replace")[:120].decode(errors="ignore")
    return re.sub(r'[\x00-\x1f\x7f<>:"/\\|?*]', "_", name).strip(" .").lstrip("-") or "scene"


def _fingerprint(files: Iterable[Path], more: object) -> str:
    return hashlib.sha256(repr([sorted(map(_sampled_digest, files)), more]).encode()).hexdigest()


def _sampled_digest(path: Path) -> str:
    """A file that can't be read is no error here: the stage that needs it says so, or leaves it out."""
    try:
        size = path.stat().st_size
        digest = hashlib.sha256(str(size).encode())
        with path.open("rb") as file:
            for start in range(0, size, max(-(-size // _PIECES), _PIECE_BYTES)):
                file.seek(start)
                digest.update(file.read(_PIECE_BYTES))
        return digest.hexdigest()
    except OSError:
        return ""
