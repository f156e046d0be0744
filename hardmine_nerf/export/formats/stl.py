"""`.stl`: a mesh's shape for a printer, with z up, and in millimetres if its height is given."""

from pathlib import Path

from hardmine_nerf.export.formats.interface import MAKER, Format, FrameOptions, Source, start_of
from hardmine_nerf.export.formats.meshes import placed_surface, unused_for_meshes
from hardmine_nerf.export.mesh.settings import MeshOptions
from hardmine_nerf.settings import InputError

_HEADER = f"Made by {MAKER}".encode().ljust(80, b"\0")


def write(source: Source, path: Path, options: MeshOptions, frame: FrameOptions) -> None:
    import trimesh

    if frame.capture_coordinates and source.field().header.is_georeferenced:
        raise InputError("--capture-coordinates: a position on a map doesn't fit .stl's float32. Use .glb or .obj")
    vertices, faces = placed_surface(source, options, frame)
    if not frame.capture_coordinates:
        vertices = vertices[:, [0, 2, 1]] * (1, -1, 1) * (1000 if source.options.height_metres else 1)
    written = trimesh.exchange.stl.export_stl(trimesh.Trimesh(vertices, faces, process=False))
    path.write_bytes(_HEADER + written[len(_HEADER) :])


def is_ours(path: Path) -> bool:
    return start_of(path).startswith(_HEADER)


FORMAT = Format(".stl", "a mesh to print", (MeshOptions, FrameOptions), write, is_ours, unused=unused_for_meshes)
