"""Where the scene is, and how world coordinates map to the scene coordinates that the operations use.

The photos and their poses alone decide, because Nerfstudio's parsers scale and box the same scene differently.
"""

from typing import Literal, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.ops.interface import PATCH, PixelTable
from hardmine_nerf.radiance.views import lens_slopes

SpaceKind = Literal["auto", "bounded", "unbounded"]

_INNER_SHARE = 0.5
"""The uncontracted region reaches this far from the focus towards the cameras."""
_CLEAR_BORDER = 0.7
"""Photos show a lone object if this much of their border is transparent. A cut-out sky clears less."""


class SceneSpace(NamedTuple):
    centre: tuple[float, float, float]
    radius: float
    """Half the side, in world units, of the cube that becomes [-1, 1]^3."""
    contracted: bool
    """Whether anything lies outside that cube."""

    def to_scene(self, points: Float[Tensor, "... 3"]) -> Float[Tensor, "... 3"]:
        return (points - points.new_tensor(self.centre)) / self.radius

    def table_to_scene(self, table: PixelTable) -> PixelTable:
        poses = torch.cat([table.poses[..., :3], self.to_scene(table.poses[..., 3])[..., None]], 2)
        return table._replace(
            poses=poses, lattice=table.lattice / table.lattice.new_tensor([self.radius] * 4 + [1] * 4)
        )


def fit_space(
    table: PixelTable, kind: SpaceKind = "auto", centre: tuple[float, float, float] | None = None
) -> SceneSpace:
    """`table` is in world coordinates. Without a `centre`, it takes the point that the cameras look at."""
    poses = table.poses.cpu().double()
    focus, spread = find_focus(poses)
    focus = focus if centre is None else poses.new_tensor(centre)
    distances = (poses[:, :, 3] - focus).norm(dim=1).clamp(min=spread / 4)
    x, y, z = focus.tolist()
    if kind == "unbounded" or (kind == "auto" and _clear_border(table) < _CLEAR_BORDER):
        return SceneSpace((x, y, z), _INNER_SHARE * float(distances.median()), contracted=True)
    # The object is as large as what the wider shots frame at the focus.
    slopes = (lens_slopes(table, view) for view in range(len(poses)))
    widths = torch.tensor([1.0 if each is None else min(float(each.abs().max()), 1.0) for each in slopes])
    return SceneSpace((x, y, z), 1.04 * float((distances * widths).quantile(0.9)), contracted=False)


def axes_spread(poses: Float[Tensor, "views 3 4"]) -> Float[Tensor, "3 3"]:
    """M such that x M x is the mean square of how far an offset x takes a point off the optical axes."""
    forwards = torch.nn.functional.normalize(poses[:, :, 2], dim=1)
    return torch.eye(3) - forwards.T @ forwards / len(poses)


def find_focus(poses: Float[Tensor, "views 3 4"]) -> tuple[Tensor, float]:
    """The point nearest to all optical axes, and how far the cameras lie from their middle."""
    positions, forwards = poses[:, :, 3], -torch.nn.functional.normalize(poses[:, :, 2], dim=1)
    middle, heading = positions.mean(0), forwards.mean(0)
    spread = float((positions - middle).norm(dim=1).max()) or 1.0
    across = torch.eye(3) - forwards[:, :, None] * forwards[:, None, :]
    # Parallel axes have no nearest point, so it is pulled weakly to one ahead: the farther, the more they agree.
    pull, ahead = 1e-3, middle + 4 * spread * heading * heading.norm() ** 6
    focus = torch.linalg.solve(
        axes_spread(poses) + pull * torch.eye(3), (across @ positions[..., None]).mean(0)[:, 0] + pull * ahead
    )
    in_front = ((focus - positions) * forwards).sum(1).median() > spread / 4
    return focus if in_front else ahead, spread


def _clear_border(table: PixelTable) -> float:
    """Judged by one pixel of each patch along the images' edges."""
    views, lefts, tops = table.corners.long().unbind(1)
    last_columns, last_rows = table.lenses[views, 3] - 1 - lefts, table.lenses[views, 4] - 1 - tops
    patches = ((lefts == 0) | (tops == 0) | (last_columns < PATCH) | (last_rows < PATCH)).nonzero()[:, 0]
    pixels = (last_rows.where(last_rows < PATCH, 0) * PATCH + last_columns.where(last_columns < PATCH, 0))[patches]
    alphas = table.pixels[patches, pixels, 3][(table.usable[patches, pixels >> 3] >> (pixels & 7)) & 1 > 0]
    return float((alphas < 128).sum() / max(len(alphas), 1))
