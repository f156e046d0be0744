"""Measures a `.glb` that was written with `--capture-coordinates`, from the file alone."""

from pathlib import Path

import cv2
import numpy as np
import torch
import trimesh

from hardmine_nerf.demo import figurine
from hardmine_nerf.demo.raytracer import World
from hardmine_nerf.demo.scene import orbit_pose, photograph
from hardmine_nerf.export.frames import FieldRenderer
from hardmine_nerf.export.mesh.raycasting import MeshCaster
from hardmine_nerf.export.mesh.surfaces import Surface
from hardmine_nerf.export.mesh.views import intrinsics_matrix, resized
from hardmine_nerf.ops.splats.interface import PinholeCamera

_UNSEEN_VIEWS = ((0.4, 0.35), (1.5, 0.5), (2.5, 0.55), (3.3, 0.3), (4.4, 0.65), (5.6, 0.45))


def read_mesh(path: Path) -> trimesh.Trimesh:
    return trimesh.load(path, force="mesh", process=False)  # type: ignore[return-value]


def is_solid(mesh: trimesh.Trimesh) -> bool:
    """Closed, manifold and facing outward, once vertices that share a position are welded."""
    welded = trimesh.Trimesh(mesh.vertices, mesh.faces)
    fans = trimesh.graph.connected_component_labels(_corner_links(welded), welded.faces.size).max() + 1
    return bool(welded.is_volume and fans == len(welded.vertices))


def _corner_links(mesh: trimesh.Trimesh) -> np.ndarray:
    """Pairs of faces' corners that lie at one vertex, on both sides of an edge."""
    faces, ends = mesh.face_adjacency.repeat(2, 0), mesh.face_adjacency_edges.ravel()
    return 3 * faces + (mesh.faces[faces] == ends[:, None, None]).argmax(2)


def drawn(mesh: trimesh.Trimesh, camera: PinholeCamera, behind: np.ndarray) -> np.ndarray:
    """Unlit, with 2 x 2 samples a pixel, over a picture."""
    assert isinstance(mesh.visual, trimesh.visual.TextureVisuals)
    hits = MeshCaster(Surface(mesh.vertices, mesh.faces)).picture(resized(camera, 4 * camera.width * camera.height))
    met, texture = np.isfinite(hits["t_hit"]), np.asarray(mesh.visual.material.baseColorTexture)[::-1, :, :3]
    weights = np.dstack([1 - hits["primitive_uvs"].sum(2), hits["primitive_uvs"]])
    uvs = (mesh.visual.uv[mesh.faces[hits["primitive_ids"] * met]] * weights[..., None]).sum(2)
    at = (uvs * len(texture) - 0.5).astype(np.float32)
    colours = cv2.remap(texture.astype(np.float32) / 255, at[..., 0], at[..., 1], cv2.INTER_LINEAR)
    colours = np.where(met[..., None], colours, behind.repeat(2, 0).repeat(2, 1))
    return colours.reshape(camera.height, 2, camera.width, 2, 3).mean((1, 3))


def figurine_errors(mesh: trimesh.Trimesh) -> tuple[float, float]:
    """Medians over its area: the distance as a share of the figurine's length, and the normals' angle in degrees."""
    points, faces = trimesh.sample.sample_surface(mesh, 20_000, seed=0)[:2]
    distances, normals = figurine.surface_near(points)
    angles = np.degrees(np.arccos((normals * mesh.face_normals[faces]).sum(1).clip(-1, 1)))
    return float(np.median(np.abs(distances)) / np.ptp(figurine.BOX, axis=0).max()), float(np.median(angles))


def figurine_psnrs(mesh: trimesh.Trimesh, field: FieldRenderer, size: int) -> tuple[float, float]:
    """Of the mesh and of the field, within the true outline in unseen views. A miss shows the table."""
    world, focal, errors = figurine.figurine_on_table(), figurine.focal_length(size), []
    for pose in (orbit_pose(*view) for view in _UNSEEN_VIEWS):
        worlds = world, World(world.shapes[1:], world.sun, world.sky)
        truth, table = (np.asarray(photograph(each, pose, size, focal, backdrop=True)) / 255 for each in worlds)
        camera = PinholeCamera(torch.from_numpy(pose[:3]).float(), focal, focal, size / 2, size / 2, size, size)
        in_scene = torch.from_numpy(field.header.to_scene.poses(pose[None, :3])[0])
        pictures = drawn(mesh, camera, table), field.render(in_scene, intrinsics_matrix(camera), size, size).colour
        errors.append([np.square(each - truth)[figurine.outline(pose, size, focal)].mean() for each in pictures])
    of_mesh, of_field = (-10 * np.log10(errors)).mean(0)
    return float(of_mesh), float(of_field)


def rays_met(mesh: trimesh.Trimesh, field: FieldRenderer, cameras: list[PinholeCamera]) -> float:
    """The share of all the cameras' pixels whose rays hit the mesh within 5% of the field's depth."""
    caster, met = MeshCaster(Surface(field.header.to_scene.points(mesh.vertices), mesh.faces)), []
    for camera in (resized(each, 5000) for each in cameras):
        depths = field.render(camera.pose, intrinsics_matrix(camera), camera.width, camera.height).depth
        met.append((np.abs(caster.picture(camera)["t_hit"] - depths) < 0.05 * depths).mean())
    return float(np.mean(met))
