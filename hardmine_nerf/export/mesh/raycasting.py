"""Rays against a mesh, by Open3D's Embree, and how much of the field's scene they find there."""

from collections.abc import Callable

import numpy as np
import open3d
import torch

from hardmine_nerf.export.mesh.depths import DepthMap
from hardmine_nerf.export.mesh.region import Points
from hardmine_nerf.export.mesh.surfaces import Surface
from hardmine_nerf.export.mesh.views import directions_of
from hardmine_nerf.ops.splats.interface import PinholeCamera

_DEPTH_TOLERANCE = 0.05


class MeshCaster:
    def __init__(self, surface: Surface) -> None:
        self._threads = torch.get_num_threads()
        self._scene = open3d.t.geometry.RaycastingScene(self._threads)
        self._scene.add_triangles(np.array(surface.vertices, np.float32), np.array(surface.faces, np.uint32))

    def cast(self, origins: np.ndarray, directions: np.ndarray) -> dict[str, np.ndarray]:
        """Open3D's `t_hit`, infinite for a miss, with `primitive_ids`, `primitive_uvs` and `primitive_normals`."""
        rays = np.concatenate(np.broadcast_arrays(origins, directions), -1, dtype=np.float32)
        hits = self._scene.cast_rays(open3d.core.Tensor.from_numpy(rays), self._threads)
        return {name: values.numpy() for name, values in hits.items()}

    def picture(self, camera: PinholeCamera) -> dict[str, np.ndarray]:
        """`t_hit` is the depth along the optical axis."""
        return self.cast(camera.pose[:, 3].numpy(), directions_of(camera).numpy())


def coverage(surface: Surface, maps: list[DepthMap], wanted: Callable[[Points], np.ndarray]) -> float:
    """Of the pixels that show a `wanted` point, the share whose rays hit the surface near the field's depth."""
    caster, near = MeshCaster(surface), []
    for each in maps:
        hits = each.hits().numpy()
        ratios = caster.picture(each.camera)["t_hit"][hits] / each.depths.numpy()[hits]
        near.append(np.abs(ratios[wanted(each.points().numpy())] - 1) < _DEPTH_TOLERANCE)
    return float(np.concatenate(near).mean())
