"""`.html`: one page that shows the scene, offline."""

from pathlib import Path

from hardmine_nerf.export.formats.interface import MAKER, Format, SizeOptions, Source, start_of


def write(source: Source, path: Path, size: SizeOptions) -> None:
    from hardmine_nerf.export.formats.web_page import page_bytes

    file = source.scene_file(size.megabytes)
    path.write_bytes(page_bytes(file._replace(header=file.header.without_capture_coordinates())))


def is_ours(path: Path) -> bool:
    return f'<meta name="generator" content="{MAKER}">'.encode() in start_of(path)


FORMAT = Format(".html", "a web page", (SizeOptions,), write, is_ours)
