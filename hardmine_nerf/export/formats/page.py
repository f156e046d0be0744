"""`.html`: one page that shows the scene, offline."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from hardmine_nerf.export.formats.interface import (
    MAKER,
    SPLAT_FLAGS,
    Format,
    SizeOptions,
    Source,
    start_of,
    unused_when_quantised,
)
from hardmine_nerf.settings import InputError
from hardmine_nerf.splats.settings import DEFAULT_SPLATS, FEWEST_SPLATS, SplatSettings

_BYTES_PER_SPLAT = 30


def write(source: Source, path: Path, size: SizeOptions, settings: SplatSettings) -> None:
    if _is_marched(source):
        path.write_bytes(_marched_page(source, size))
    else:
        path.write_bytes(_splat_page(source, size, settings))


def _is_marched(source: Source) -> bool:
    return source.method in (None, "ensemble-nerf") and not source.options.subject  # Their point is their size.


def _unused(source: Source, flags: Collection[str]) -> dict[str, str]:
    reason = f"the page of {source.method or 'a .nerf file'} draws the field, and has no splats"
    return dict.fromkeys(SPLAT_FLAGS if _is_marched(source) else (), reason) | unused_when_quantised(source, flags)


def _marched_page(source: Source, size: SizeOptions) -> bytes:
    from hardmine_nerf.export.formats.web_page import page_bytes

    file = source.scene_file(size.megabytes)
    return page_bytes(file._replace(header=file.header.without_capture_coordinates()))


def _splat_page(source: Source, size: SizeOptions, settings: SplatSettings) -> bytes:
    from hardmine_nerf.export.formats.splat_page import splat_page_bytes

    if size.megabytes is None:
        return splat_page_bytes(source.splats(settings))
    most_bytes = size.megabytes * 1e6
    fitting = max(int(most_bytes / _BYTES_PER_SPLAT), FEWEST_SPLATS)
    if fitting < (settings.max_splats or DEFAULT_SPLATS):
        settings = replace(settings, max_splats=fitting)
    scene = source.splats(settings)
    while len(page := splat_page_bytes(scene)) > most_bytes:
        if scene.splats.size <= FEWEST_SPLATS:
            raise InputError(f"--megabytes is too small for a page: the least takes {len(page) / 1e6:.3f} MB")
        scene = scene.thinned(max(int(0.97 * scene.splats.size * most_bytes / len(page)), FEWEST_SPLATS))
    return page


def is_ours(path: Path) -> bool:
    return f'<meta name="generator" content="{MAKER}">'.encode() in start_of(path)


FORMAT = Format(
    ".html",
    "a web page",
    (SizeOptions, SplatSettings),
    write,
    is_ours,
    scene_flags=("name", "up", "subject", "background"),
    unused=_unused,
)
