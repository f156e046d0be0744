"""`.glb`: a textured mesh in binary glTF."""

import json
from pathlib import Path
from typing import Any

from hardmine_nerf.export.formats.interface import MAKER, Format, FrameOptions, Source, start_of
from hardmine_nerf.export.formats.meshes import textured_mesh, unused_for_meshes
from hardmine_nerf.export.mesh.settings import MeshOptions, TextureOptions

_UNLIT = "KHR_materials_unlit"


def write(source: Source, path: Path, options: MeshOptions, texture: TextureOptions, frame: FrameOptions) -> None:
    import trimesh

    mesh = textured_mesh(source, options, texture, frame)
    middle = mesh.vertices.mean(0) * frame.capture_coordinates  # In the node, as vertices are float32.
    mesh.apply_translation(-middle)
    scene, name = trimesh.Scene(), source.field().header.name or "scene"
    scene.add_geometry(mesh, "mesh", name, transform=trimesh.transformations.translation_matrix(middle))

    def finish(tree: dict[str, Any]) -> None:
        tree["asset"]["generator"], tree["extensionsUsed"] = MAKER, [_UNLIT]
        # The photos hold the light already. A room has no back faces, so that one can look in from outside.
        tree["materials"][0].update(name=name, extensions={_UNLIT: {}})
        next(node for node in tree["nodes"] if "mesh" in node)["name"] = name

    path.write_bytes(trimesh.exchange.gltf.export_glb(scene, include_normals=True, tree_postprocessor=finish))


def is_ours(path: Path) -> bool:
    start = start_of(path, 1 << 16)
    try:
        return json.loads(start[20:][: int.from_bytes(start[12:16], "little")])["asset"]["generator"] == MAKER
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


FORMAT = Format(
    ".glb",
    "a textured mesh",
    (MeshOptions, TextureOptions, FrameOptions),
    write,
    is_ours,
    scene_flags=("name", "up", "subject", "height_metres"),
    unused=unused_for_meshes,
)
