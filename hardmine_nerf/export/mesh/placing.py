"""A mesh in the coordinates of its file, as trimesh writes it."""

import numpy as np
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from hardmine_nerf.export.mesh.making import Texture
from hardmine_nerf.export.mesh.surfaces import Surface
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.subject import Subject

_NEARLY_LEVEL = np.cos(np.radians(10))


def standing(surface: Surface, upright: Similarity, subject: Subject | None, metres: float | None) -> Surface:
    """With y up, on y = 0. A subject's base is exactly level and its height exactly `metres`, as a printer needs."""
    vertices = upright.points(surface.vertices)
    if subject and subject.support and (normal := upright.rotation @ subject.support.normal)[1] > _NEARLY_LEVEL:
        vertices = Rotation.align_vectors([0, 1, 0], normal)[0].apply(vertices)
    if subject or not metres:  # A scene in metres has its ground there already.
        vertices[:, 1] -= vertices[:, 1].min()
    return surface._replace(vertices=vertices * (metres / vertices[:, 1].max() if subject and metres else 1))


def textured(surface: Surface, texture: Texture) -> trimesh.Trimesh:
    """Its normals are those of the whole surface, so they are smooth across the texture's seams."""
    sources, faces, uvs = texture.atlas
    material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=Image.fromarray(texture.pixels), metallicFactor=0.0, roughnessFactor=1.0
    )
    visual = trimesh.visual.TextureVisuals(uvs * (1, -1) + (0, 1), material)
    normals = surface.vertex_normals()[sources]
    return trimesh.Trimesh(surface.vertices[sources], faces, vertex_normals=normals, visual=visual, process=False)
