"""Chooses which of a folder's images, and which of their channels, become a material's maps."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from hardmine_nerf.brdf.settings import TextureChoices
from hardmine_nerf.brdf.texture_files import ENDINGS, LONGEST_SIDE, texture_size
from hardmine_nerf.brdf.texture_names import Convention, Name, is_unreals, read_name
from hardmine_nerf.settings import InputError

_MAPS = {
    "base_color": ("base_color",),
    "roughness": ("roughness", "smoothness"),
    "metalness": ("metalness",),
    "normal": ("normal",),
}
"""Each map, and the roles in which an image can give it."""
_NEEDED = ("base_color", "roughness")
_LOSSY = {".jpg", ".jpeg", ".webp"}


class MapSource(NamedTuple):
    file: Path
    role: str
    channel: str
    """rgb, one channel, or empty for a grey image."""
    name: Name | None = None
    """None if a flag chose it."""


def choose_maps(folder: Path, choices: TextureChoices) -> tuple[dict[str, MapSource], list[Path]]:
    """The maps that there are, and the images that are left over."""
    try:
        listed = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"{folder} can't be read: {error.strerror}") from error
    images = [file for file in listed if file.suffix.lower() in ENDINGS and file.name[0] != "." and file.is_file()]
    maps, material = dict[str, MapSource](), ""
    for wanted, roles in _MAPS.items():
        flagged = next((role for role in roles if getattr(choices, role) is not None), None)
        if flagged is None:
            source = _best(folder, wanted, _candidates(images, roles, material))
        else:
            source = _flagged(folder, flagged, getattr(choices, flagged))
        if source is not None:
            maps[wanted] = source
        elif wanted in _NEEDED:
            raise InputError(
                f"{folder} has no {wanted} map. It needs base_color.png and roughness.png or the like, or "
                f"{flag_of(wanted)} FILE"
            )
        if wanted == "base_color" and (name := read_name(maps[wanted].file)):
            material = name.material
    return maps, [file for file in images if file not in {source.file for source in maps.values()}]


def stated_convention(source: MapSource, choices: TextureChoices) -> Convention | None:
    name = source.name or read_name(source.file)
    by_name = name and (name.meaning.convention or ("directx" if is_unreals(source.file, name) else None))
    return choices.normal_convention or by_name


def flag_of(role: str) -> str:
    return f"--{role.replace('_', '-')}"


def _candidates(images: list[Path], roles: tuple[str, ...], material: str) -> list[MapSource]:
    names = {file: name for file in images if (name := read_name(file, material))}
    return [
        MapSource(file, role, name.meaning.channels[role], name)
        for file, name in names.items()
        for role in roles
        if role in name.meaning.channels
    ]


def _best(folder: Path, wanted: str, candidates: list[MapSource]) -> MapSource | None:
    """Of one map in several sizes and formats, the largest, and without loss if it can be."""
    named = [(source, source.name) for source in candidates if source.name]
    if not named:
        return None
    first, best = min(named, key=lambda each: each[1].meaning.rank)
    for source, name in named:
        rival = name.meaning.rank == best.meaning.rank and name.whole != best.whole
        if rival or (wanted == "base_color" and name.material != best.material):
            raise InputError(
                f"{folder} has two {wanted} maps, {first.file.name} and {source.file.name}. Remove one, or choose "
                f"with {flag_of(source.role)} FILE"
            )

    def merit(source: MapSource) -> tuple[bool, int, bool]:
        size = texture_size(source.file)
        return max(size) <= LONGEST_SIDE, math.prod(size), source.file.suffix.lower() not in _LOSSY

    return max((source for source, name in named if name.whole == best.whole), key=merit)


def _flagged(folder: Path, role: str, written: str) -> MapSource | None:
    if written == "none" and role in ("metalness", "normal"):
        return None
    path, channel = written, "rgb" if role in ("base_color", "normal") else ""
    if not channel and (match := re.fullmatch(r"(.+):([rgbaRGBA])", written)):
        path, channel = match[1], match[2].lower()
    file = next((each for each in (folder / path, Path(path)) if each.is_file()), None)
    if file is None:
        raise InputError(f"{flag_of(role)} {written}: there is no such file, in {folder} or here")
    return MapSource(file, role, channel)
