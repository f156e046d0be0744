"""`.png`: a picture of the opening view."""

import zlib
from pathlib import Path
from typing import Any

from hardmine_nerf.export.formats.interface import (
    MAKER,
    Format,
    PictureOptions,
    Source,
    start_of,
    unused_without_splats,
)
from hardmine_nerf.splats.settings import SplatSettings

_KEY = "Software"


def write(source: Source, path: Path, picture: PictureOptions, settings: SplatSettings) -> None:
    from hardmine_nerf.export.frames import intrinsics_of
    from hardmine_nerf.export.splat_frames import SplatRenderer

    renderer = SplatRenderer(source.splats(settings)) if source.method else source.field()
    width, height = picture.size(source)
    lens = intrinsics_of(renderer.stage.tan_half_fov, width, height)
    pixels = (255 * renderer.render(renderer.opening_pose(), lens, width, height).colour + 0.5).astype("uint8")
    save_marked(pixels, path)


def save_marked(pixels: Any, path: Path) -> None:
    from PIL import Image
    from PIL.PngImagePlugin import PngInfo

    (text := PngInfo()).add_text(_KEY, _mark(zlib.crc32(pixels.tobytes())))
    Image.fromarray(pixels).save(path, "png", pnginfo=text)


def _mark(checksum: int) -> str:
    """With a checksum, as an editor may copy the text into the user's own retouched picture."""
    return f"{MAKER}, CRC-32 {checksum:08x}"


def is_ours(path: Path) -> bool:
    from PIL import Image

    if f"{_KEY}\0{MAKER}".encode() not in start_of(path):
        return False
    with Image.open(path) as image:
        return image.info.get(_KEY) == _mark(zlib.crc32(image.tobytes()))


FORMAT = Format(
    ".png",
    "a picture",
    (PictureOptions, SplatSettings),
    write,
    is_ours,
    scene_flags=("up", "subject", "background"),
    unused=unused_without_splats,
)
