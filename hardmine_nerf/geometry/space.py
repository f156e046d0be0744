"""Where the scene is, and how world coordinates map to the scene coordinates that the operations use.

The photos, their poses and their depths decide, because Nerfstudio's parsers scale and box the same scene differently.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.caveats import warning_line
from hardmine_nerf.geometry.cameras import camera_spacing, circles_a_subject, find_focus, stray_cameras
from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.geometry.detail import detail_angle
from hardmine_nerf.geometry.measured_depths import DepthMap, find_depths
from hardmine_nerf.geometry.pixel_table import border_alphas, image_plane_lattice, patch_rays
from hardmine_nerf.geometry.points import SeenPoints
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.ops.interface import PixelTable

SpaceKind = Literal["auto", "bounded", "unbounded"]
Point = tuple[float, float, float]

_INNER_SHARE = 0.5
"""Without depths, the uncontracted region reaches this far from the focus towards the cameras."""
_INNER_SURFACES, _LEAST_SHARE = 0.75, 0.4
"""With them, it holds this much of what the pixels show, and its radius is at least this share of their distance."""
_MOST_ORBIT_RADII = 1.4
"""Around a subject, it is at most this many times what the poses alone give, or a far background would take it over."""
_NEAR_SHARE = 0.1
_SUBJECT_SURFACES = 0.1
_MOST_PATCHES = 20_000
_CLEAR_BORDER = 0.7
"""Photos show a lone object if this much of their border is transparent. A cut-out sky clears less."""


class SceneSpace(NamedTuple):
    centre: Point
    radius: float
    """Half the side, in world units, of the cube that becomes [-1, 1]^3."""
    contracted: bool
    """Whether anything lies outside that cube."""
    viewing_distance: float = 1 / _INNER_SHARE
    """From the cameras to what they usually show, in radii."""
    clearance: float = _NEAR_SHARE / _INNER_SHARE
    """Nothing is expected nearer to a camera than this many radii."""
    subject_distance: float = 0.0
    """From the cameras to the nearer things that they show, in radii. It and the next two are 0 without depths."""
    detail_size: float = 0.0
    """The finest detail that the photos show there, in radii."""
    parallax: float = 0.0
    """How far the cameras lie from their middle, over that distance."""

    def to_scene(self, points: Float[Tensor, "... 3"]) -> Float[Tensor, "... 3"]:
        return (points - points.new_tensor(self.centre)) / self.radius

    def from_world(self) -> Similarity:
        """`to_scene`, for poses, stages and subjects."""
        return Similarity(centre=np.array(self.centre), scale=1 / self.radius)

    def table_to_scene(self, table: PixelTable) -> PixelTable:
        poses = torch.cat([table.poses[..., :3], self.to_scene(table.poses[..., 3])[..., None]], 2)
        return table._replace(
            poses=poses, lattice=table.lattice / table.lattice.new_tensor([self.radius] * 4 + [1] * 4)
        )


def locate_scene(
    table: PixelTable, points: list[SeenPoints] | None, kind: SpaceKind = "auto", maps: Sequence[DepthMap | None] = ()
) -> tuple[SceneSpace, PatchDepths | None]:
    """A lone object gets no depths: its silhouettes say more."""
    depths = find_depths(table, points, maps) if is_unbounded(table, kind) else None
    return fit_space(table, kind, depths=depths), depths


def describe_space(space: SceneSpace, depths: PatchDepths | None) -> list[str]:
    if not space.contracted:
        return ["The scene is a bounded object."]
    if depths is None:
        return ["The scene is unbounded. Too few points could be triangulated, so the poses alone place it."]
    source = "triangulated from the photos" if depths.triangulated else "of the capture"
    placed_by = f"{depths.measured_views} depth maps" if depths.measured_views else f"{depths.points:,} points {source}"
    return [f"The scene is unbounded, and placed by {placed_by}.", *map(warning_line, depths.warnings)]


def fit_space(
    table: PixelTable, kind: SpaceKind = "auto", centre: Point | None = None, depths: PatchDepths | None = None
) -> SceneSpace:
    """Takes world coordinates. Without a `centre`, it takes the middle of what the cameras see."""
    if depths is not None and is_unbounded(table, kind):
        return _fit_to_surfaces(table, centre, depths)
    space, poses = fit_to_poses(table, kind, centre), table.poses.cpu().double()
    if not space.contracted or circles_a_subject(poses):
        return space
    # Parallel axes leave the focus a guess. Photos that overlap are at least this far from what they show.
    return space._replace(clearance=min(space.clearance, camera_spacing(poses) / space.radius))


def is_unbounded(table: PixelTable, kind: SpaceKind) -> bool:
    if kind != "auto":
        return kind == "unbounded"
    alphas = border_alphas(table)[0]
    return float((alphas < 128).sum() / max(len(alphas), 1)) < _CLEAR_BORDER


def fit_to_poses(
    table: PixelTable, kind: SpaceKind, centre: Point | None = None, with_strays: bool = False
) -> SceneSpace:
    """Around the point that the cameras look at. `with_strays`, it is a checkpoint's `camera_box`."""
    poses = table.poses.cpu().double()
    focus, spread = find_focus(poses, with_strays)
    focus = focus if centre is None else poses.new_tensor(centre)
    views = (with_strays | ~stray_cameras(poses)).nonzero()[:, 0]
    distances = (poses[views, :, 3] - focus).norm(dim=1).clamp(min=spread / 4)
    x, y, z = focus.tolist()
    if is_unbounded(table, kind):
        return SceneSpace((x, y, z), _INNER_SHARE * float(distances.median()), contracted=True)
    # The object is as large as what the wider shots frame at the focus.
    planes = (image_plane_lattice(table, view) for view in views.tolist())
    widths = torch.tensor([1.0 if each is None else min(float(each.abs().max()), 1.0) for each in planes])
    return SceneSpace((x, y, z), 1.04 * float((distances * widths).quantile(0.9)), contracted=False)


def _fit_to_surfaces(table: PixelTable, centre: Point | None, depths: PatchDepths) -> SceneSpace:
    """Every pixel counts alike, where the points themselves would crowd on whatever has texture."""
    some = slice(None, None, len(table.corners) // _MOST_PATCHES | 1)
    origins, directions = (each.cpu().double() for each in patch_rays(table, some))
    distances = depths.distances[some].double()
    known = distances.isfinite() & ~stray_cameras(table.poses.cpu())[table.corners[some, 0].cpu()]
    surfaces, distances = (origins + distances[:, None] * directions)[known], distances[known]
    middle = surfaces.quantile(surfaces.new_tensor([0.1, 0.9]), dim=0).mean(0)
    middle = middle if centre is None else middle.new_tensor(centre)
    usual = float(distances.median())
    radius = max(float((surfaces - middle).abs().amax(1).quantile(_INNER_SURFACES)), _LEAST_SHARE * usual)
    x, y, z = middle.tolist()
    if circles_a_subject(table.poses.cpu().double()):
        around = fit_to_poses(table, "unbounded", centre)
        if radius > _MOST_ORBIT_RADII * around.radius:
            (x, y, z), radius = around.centre, _MOST_ORBIT_RADII * around.radius
    clearance = min(_NEAR_SHARE * usual, 0.5 * float(distances.quantile(0.01)))
    subject, positions = float(distances.quantile(_SUBJECT_SURFACES)), origins[known]
    spread = float(positions.var(0, correction=0).sum().sqrt())
    lengths = (length / radius for length in (usual, clearance, subject, subject * detail_angle(table)))
    return SceneSpace((x, y, z), radius, True, *lengths)._replace(parallax=spread / subject)
