"""A scene as a coloured mesh, fused from rendered depths."""

from typing import Any

import numpy as np
import torch
import trimesh
from rich.progress import track

from hardmine_nerf.export.frames import FrameRenderer
from hardmine_nerf.export.scene_file import SceneFile
from hardmine_nerf.geometry.staging import Stage, level_axes
from hardmine_nerf.settings import InputError

_VIEWS, _SIDE, _VOXELS, _TRUNCATION_VOXELS = 48, 288, 192, 4
_CRUMB_SHARE = 0.03
"""Of the largest piece's triangles."""
_FLOOR_SHARE, _MOST_TILT = 0.2, np.radians(8)
_FAR = 1e3
_TO_OPENCV = np.diag([1.0, -1, -1, 1])


def mesh_bytes(file: SceneFile, crop: float, capture_coordinates: bool) -> bytes:
    """Binary glTF. The mesh stands on y = 0 and faces z, in a box of side 2 times `crop`, unless it is moved back."""
    header, stage, renderer = file.header, Stage.of(file.poses), FrameRenderer(file)
    centre, radius = np.zeros(3), 1.0
    if header.contracted and stage.subject is not None:  # As much as most photos hold whole.
        centre = stage.subject.numpy()
        radius = float((stage.poses[:, :, 3] - stage.subject).norm(dim=1).median()) * header.slope
    axes = level_axes(stage.up, torch.tensor(header.position).double() - torch.tensor(header.target)).numpy()
    fused = _fuse(renderer, stage, centre, axes, radius * crop)
    mesh = _without_crumbs(fused)
    vertices = np.asarray(mesh.vertices)
    if capture_coordinates:
        vertices = (vertices @ axes + centre) @ np.array(header.rotation) / header.scale + header.centre
    else:
        vertices = _levelled(vertices, np.asarray(mesh.compute_vertex_normals().vertex_normals), radius)
        vertices = (vertices - (0, vertices[:, 1].min(), 0)) / radius
    colours = np.asarray(mesh.vertex_colors)
    linear = np.where(colours > 0.04045, ((colours + 0.055) / 1.055) ** 2.4, colours / 12.92)  # As glTF has them.
    middle = vertices.mean(0) * capture_coordinates  # In the node, as vertices are float32.
    solid = trimesh.Trimesh(vertices - middle, np.asarray(mesh.triangles), vertex_colors=linear, process=False)
    scene = trimesh.Scene()
    scene.add_geometry(solid, header.name, header.name, transform=trimesh.transformations.translation_matrix(middle))
    return trimesh.exchange.gltf.export_glb(scene, include_normals=True, tree_postprocessor=_make_matte)


def _levelled(vertices: np.ndarray, normals: np.ndarray, radius: float) -> np.ndarray:
    """Cameras give up only to a few degrees. A floor or a table that is nearly level gives it better."""
    import open3d

    facing_up = vertices[normals[:, 1] > 0.8]
    if len(facing_up) < _FLOOR_SHARE * len(vertices):
        return vertices
    open3d.utility.random.seed(0)
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(facing_up))
    plane, on_it = cloud.segment_plane(2 * radius / _VOXELS, 3, 200)
    if len(on_it) < _FLOOR_SHARE * len(vertices) or abs(plane[1]) < np.cos(_MOST_TILT):
        return vertices
    return vertices @ level_axes(torch.tensor(plane[:3] * np.sign(plane[1])), torch.eye(3).double()[2]).numpy().T


def _make_matte(tree: dict[str, Any]) -> None:
    """glTF's default material is a metal, which looks black without reflections."""
    tree["materials"] = [{"pbrMetallicRoughness": {"metallicFactor": 0.0}, "doubleSided": True}]
    tree["meshes"][0]["primitives"][0]["material"] = 0


def _fuse(renderer: FrameRenderer, stage: Stage, centre: np.ndarray, axes: np.ndarray, radius: float) -> Any:
    """In the box's own, level coordinates."""
    try:
        import open3d
    except ImportError as error:
        raise InputError(f"A mesh needs open3d ({error}). `hardmine-nerf doctor` says what to install") from error

    fusion = open3d.pipelines.integration
    truncation = _TRUNCATION_VOXELS * 2 * radius / _VOXELS
    volume = fusion.UniformTSDFVolume(2 * radius, _VOXELS, truncation, fusion.TSDFVolumeColorType.RGB8, [-radius] * 3)
    intrinsics = renderer.intrinsics(_SIDE, _SIDE) * [[1 / 1.15, 1, 1], [1, 1 / 1.15, 1], [1, 1, 1]]
    middle = (_SIDE - 1) / 2  # Open3D counts from the first pixel's centre.
    lens = open3d.camera.PinholeCameraIntrinsic(_SIDE, _SIDE, intrinsics[0, 0], intrinsics[1, 1], middle, middle)
    for pose in track(stage.poses[:: -(-len(stage.poses) // _VIEWS)], "Fusing depths", transient=True):
        colour, depth, opacity = renderer.render(pose, intrinsics, _SIDE, _SIDE)
        # A clear pixel carves its whole ray, and a doubtful one says nothing.
        depth = np.where(opacity > 0.8, depth, np.where(opacity < 0.2, _FAR, 0)).astype(np.float32)
        images = (open3d.geometry.Image(each) for each in ((colour * 255).round().astype(np.uint8), depth))
        both = open3d.geometry.RGBDImage.create_from_color_and_depth(*images, 1.0, 2 * _FAR, False)
        in_box = np.eye(4)
        in_box[:3] = axes @ (pose.numpy() - np.outer(centre, (0, 0, 0, 1)))
        volume.integrate(both, lens, np.linalg.inv(in_box @ _TO_OPENCV))
    return volume.extract_triangle_mesh()


def _without_crumbs(mesh: Any) -> Any:
    if len(mesh.triangles) == 0:
        raise InputError("There is no surface in the mesh's box. Train for longer, or raise --crop")
    pieces, sizes = (np.asarray(each) for each in mesh.cluster_connected_triangles()[:2])
    mesh.remove_triangles_by_mask(sizes[pieces] < _CRUMB_SHARE * sizes.max())
    return mesh.remove_unreferenced_vertices()
