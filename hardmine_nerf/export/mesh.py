"""A scene as a coloured mesh, fused from rendered depths."""

from typing import Any

import numpy as np
from rich.progress import track

from hardmine_nerf.export.frames import FieldRenderer, intrinsics_of
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.staging import Stage
from hardmine_nerf.settings import InputError

_VIEWS, _SIDE, _VOXELS, _TRUNCATION_VOXELS = 48, 288, 192, 4
_CRUMB_SHARE = 0.03
"""Of the largest piece's triangles."""
_FAR = 1e3
_TO_OPENCV = np.diag([1.0, -1, -1, 1])


def fused_mesh(field: FieldRenderer, crop: float, capture_coordinates: bool) -> tuple[np.ndarray, ...]:
    """Vertices, triangles and sRGB colours.

    It stands on y = 0 and faces z, in a box of side 2 times `crop`, unless it is in the capture's coordinates.
    """
    stage = field.stage
    to_box = stage.to_upright()._replace(scale=1.0)
    mesh = _without_crumbs(_fuse(field, stage, to_box, crop * stage.radius))
    vertices = to_box.inverse().points(np.asarray(mesh.vertices))
    if capture_coordinates:
        vertices = field.header.to_scene.inverse().points(vertices)
    else:
        vertices = stage.to_upright().points(vertices)
        vertices -= (0, vertices[:, 1].min(), 0)
    return vertices, np.array(mesh.triangles), np.array(mesh.vertex_colors)


def _fuse(renderer: FieldRenderer, stage: Stage, to_box: Similarity, radius: float) -> Any:
    """In the box's own, level coordinates."""
    try:
        import open3d
    except ImportError as error:
        raise InputError(f"A mesh needs open3d ({error}). `hardmine-nerf doctor` says what to install") from error

    fusion = open3d.pipelines.integration
    truncation = _TRUNCATION_VOXELS * 2 * radius / _VOXELS
    volume = fusion.UniformTSDFVolume(2 * radius, _VOXELS, truncation, fusion.TSDFVolumeColorType.RGB8, [-radius] * 3)
    intrinsics = intrinsics_of(1.15 * stage.tan_half_fov, _SIDE, _SIDE)
    middle = (_SIDE - 1) / 2  # Open3D counts from the first pixel's centre.
    lens = open3d.camera.PinholeCameraIntrinsic(_SIDE, _SIDE, intrinsics[0, 0], intrinsics[1, 1], middle, middle)
    for pose in track(stage.poses[:: -(-len(stage.poses) // _VIEWS)], "Fusing depths", transient=True):
        colour, depth, opacity = renderer.render(pose, intrinsics, _SIDE, _SIDE)
        # A clear pixel carves its whole ray, and a doubtful one says nothing.
        depth = np.where(opacity > 0.8, depth, np.where(opacity < 0.2, _FAR, 0)).astype(np.float32)
        images = (open3d.geometry.Image(each) for each in ((colour * 255).round().astype(np.uint8), depth))
        both = open3d.geometry.RGBDImage.create_from_color_and_depth(*images, 1.0, 2 * _FAR, False)
        in_box = np.eye(4)
        in_box[:3] = to_box.poses(pose[None].numpy())[0]
        volume.integrate(both, lens, np.linalg.inv(in_box @ _TO_OPENCV))
    return volume.extract_triangle_mesh()


def _without_crumbs(mesh: Any) -> Any:
    if len(mesh.triangles) == 0:
        raise InputError("There is no surface in the mesh's box. Train for longer, or raise --crop")
    pieces, sizes = (np.asarray(each) for each in mesh.cluster_connected_triangles()[:2])
    mesh.remove_triangles_by_mask(sizes[pieces] < _CRUMB_SHARE * sizes.max())
    return mesh.remove_unreferenced_vertices()
