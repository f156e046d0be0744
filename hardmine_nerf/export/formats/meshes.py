"""What the formats of a mesh share."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from hardmine_nerf.export.formats.interface import FrameOptions, Source, unused_in_capture
from hardmine_nerf.export.mesh.settings import MeshOptions, TextureOptions

if TYPE_CHECKING:
    from trimesh import Trimesh

    from hardmine_nerf.export.mesh.surfaces import Surface


def unused_for_meshes(source: Source, flags: Collection[str]) -> dict[str, str]:
    uncut = {"crop": "--subject keeps the whole object, and nothing else"} if "subject" in flags else {}
    return unused_in_capture(source, flags) | uncut


def placed_surface(source: Source, options: MeshOptions, frame: FrameOptions) -> Surface:
    header = source.field().header
    if frame.capture_coordinates:
        header.require_capture_coordinates()
    surface = source.mesh(options).surface
    if frame.capture_coordinates:
        return surface._replace(vertices=header.to_scene.inverse().points(surface.vertices))

    from hardmine_nerf.export.mesh.placing import standing

    return standing(surface, source.to_upright(), source.subject(), source.options.height_metres)


def textured_mesh(source: Source, options: MeshOptions, texture: TextureOptions, frame: FrameOptions) -> Trimesh:
    surface = placed_surface(source, options, frame)

    from hardmine_nerf.export.mesh.placing import textured

    return textured(surface, source.mesh(options).texture(texture.texture_size))
