"""Rays against a mesh, by Open3D's Embree, and how much of the field's scene they find there."""

from collections.abc import Callable

import numpy as np
import open3d
import torch
from jaxtyping import Float

from hardmine_nerf.export.mesh.depths import DepthMap
from hardmine_nerf.export.mesh.region import Points
from hardmine_nerf.export.mesh.surfaces import Surface
from hardmine_nerf.export.mesh.views import directions_of
from hardmine_nerf.ops.splats.interface import PinholeCamera

DEPTH_TOLERANCE = 0.05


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


def coverage(
    surface: Surface, probes: list[DepthMap], wanted: Callable[[Points], np.ndarray]
) -> Float[np.ndarray, "2"]:
    """The share of pixels whose rays hit the surface near the field's depth: of those that are `wanted`, and of all."""
    caster, met, counted = MeshCaster(surface), [], []
    for probe in probes:
        hits = probe.hits().numpy()
        met.append(np.abs(caster.picture(probe.camera)["t_hit"][hits] / probe.depths.numpy()[hits] - 1))
        counted.append(wanted(probe.points().numpy()))
    near, inside = np.concatenate(met) < DEPTH_TOLERANCE, np.concatenate(counted)
    return np.array([near[inside].sum() / max(inside.sum(), 1), near.mean()])
