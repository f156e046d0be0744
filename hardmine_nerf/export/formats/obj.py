"""`.obj`: a textured mesh as text, with its `.mtl` and its texture beside it."""

import zlib
from collections.abc import Callable
from pathlib import Path

from hardmine_nerf.export.formats import png
from hardmine_nerf.export.formats.interface import MAKER, Format, FrameOptions, Source, start_of
from hardmine_nerf.export.formats.meshes import textured_mesh, unused_for_meshes
from hardmine_nerf.export.mesh.settings import MeshOptions, TextureOptions

_MARK, _MATERIAL = f"# Made by {MAKER}, CRC-32 ".encode(), "photos"


def write(source: Source, path: Path, options: MeshOptions, texture: TextureOptions, frame: FrameOptions) -> None:
    import numpy as np
    import trimesh

    mesh, (materials, picture) = textured_mesh(source, options, texture, frame), side_files(path)
    assert isinstance(mesh.visual, trimesh.visual.TextureVisuals)
    png.save_marked(np.asarray(mesh.visual.material.baseColorTexture), picture)
    mesh.visual.material = trimesh.visual.material.SimpleMaterial(name=_MATERIAL)
    _write_marked(
        path, trimesh.exchange.obj.export_obj(mesh, include_normals=True, mtl_name=materials.name, header=None)
    )
    # trimesh's own has highlights. Illumination model 0 is the unlit one.
    _write_marked(materials, f"newmtl {_MATERIAL}\nKd 1 1 1\nKs 0 0 0\nillum 0\nmap_Kd {picture.name}\n")


def side_files(path: Path) -> dict[Path, Callable[[Path], bool]]:
    return {path.with_suffix(".mtl"): is_ours, path.with_name(f"{path.stem}_texture.png"): png.is_ours}


def _write_marked(path: Path, text: str) -> None:
    """With a checksum, as a text editor keeps the first line."""
    body = text.encode(errors="surrogateescape")
    path.write_bytes(_first_line(body) + b"\n" + body)


def _first_line(body: bytes) -> bytes:
    return _MARK + b"%08x" % zlib.crc32(body)


def is_ours(path: Path) -> bool:
    if not start_of(path).startswith(_MARK):
        return False
    first, _, body = path.read_bytes().partition(b"\n")
    return first == _first_line(body)


FORMAT = Format(
    ".obj",
    "the same with a .mtl and a .png",
    (MeshOptions, TextureOptions, FrameOptions),
    write,
    is_ours,
    unused=unused_for_meshes,
    side_files=side_files,
)
