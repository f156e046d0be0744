"""`.glb`: a coloured mesh in binary glTF."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hardmine_nerf.export.formats.interface import MAKER, Format, FrameOptions, Source, start_of, unused_in_capture
from hardmine_nerf.settings import require_ranges


@dataclass(frozen=True)
class MeshOptions:
    """Meshes."""

    crop: float = 1
    """Scales the box that the mesh is cut to, which holds the subject."""

    def __post_init__(self) -> None:
        require_ranges(self, "", crop=(0.01, 100))


def write(source: Source, path: Path, options: MeshOptions, frame: FrameOptions) -> None:
    import numpy as np
    import trimesh

    from hardmine_nerf.export.mesh import fused_mesh

    field = source.field()
    if frame.capture_coordinates:
        field.header.require_capture_coordinates()
    vertices, triangles, colours = fused_mesh(field, options.crop, frame.capture_coordinates)
    linear = np.where(colours > 0.04045, ((colours + 0.055) / 1.055) ** 2.4, colours / 12.92)  # As glTF has them.
    middle = vertices.mean(0) * frame.capture_coordinates  # In the node, as vertices are float32.
    solid = trimesh.Trimesh(vertices - middle, triangles, vertex_colors=linear, process=False)
    scene, name = trimesh.Scene(), field.header.name
    scene.add_geometry(solid, name, name, transform=trimesh.transformations.translation_matrix(middle))
    path.write_bytes(trimesh.exchange.gltf.export_glb(scene, include_normals=True, tree_postprocessor=_finish))


def _finish(tree: dict[str, Any]) -> None:
    tree["asset"]["generator"] = MAKER
    # glTF's default material is a metal, which looks black without reflections.
    tree["materials"] = [{"pbrMetallicRoughness": {"metallicFactor": 0.0}, "doubleSided": True}]
    tree["meshes"][0]["primitives"][0]["material"] = 0


def is_ours(path: Path) -> bool:
    start = start_of(path, 1 << 16)
    try:
        return json.loads(start[20:][: int.from_bytes(start[12:16], "little")])["asset"]["generator"] == MAKER
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


FORMAT = Format(
    ".glb",
    "a mesh",
    (MeshOptions, FrameOptions),
    write,
    is_ours,
    scene_flags=("name", "up", "subject", "height_metres"),
    unused=unused_in_capture,
)
