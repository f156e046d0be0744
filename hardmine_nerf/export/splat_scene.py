"""Splats as the exports show them: upright, centred on their subject, and with no trace of the capture's position."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from torch import Tensor

from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.staging import Stage, Vector
from hardmine_nerf.ops import formulas
from hardmine_nerf.ops.splats.interface import Splats

_SOLID_LOGIT = -1.0
"""Fainter splats are haze, and say little of where surfaces are."""


class PlacedSplats(NamedTuple):
    splats: Splats
    centre: Float[np.ndarray, " 3"]
    radius: float
    """These two are the subject's box."""

    def with_y_down(self) -> "PlacedSplats":
        """Half a turn about x takes upright splats to OpenCV's axes."""
        turn = Similarity(np.diag([1.0, -1, -1]))
        return PlacedSplats(moved_splats(self.splats, turn), turn.points(self.centre), self.radius)


class SplatScene(NamedTuple):
    """The subject's box is [-1, 1]^3, y is up, and the opening view looks from the side of +z."""

    splats: Splats
    stage: Stage
    position: Vector
    target: Vector
    """These two are the opening view. Its field of view is the stage's."""
    name: str
    background: tuple[float, float, float]
    is_alone: bool = False
    """Whether they show a subject without its surroundings."""

    def placed(self) -> PlacedSplats:
        return PlacedSplats(self.splats, np.zeros(3), 1.0)

    def thinned(self, count: int) -> "SplatScene":
        """With the splats that would cover most of a picture from the nearest camera, if nothing hid them."""
        splats, cameras = self.splats, self.stage.poses[:: len(self.stage.poses) // 32 + 1, :, 3].float()
        areas = splats.log_scales.topk(2).values.sum(1).exp() / torch.cdist(splats.means, cameras).amin(1).square()
        return self._replace(
            splats=splats.take((areas * splats.opacity_logits.sigmoid()).topk(count).indices.sort()[0])
        )


def upright_scene(splats: Splats, stage: Stage, name: str, background: tuple[float, float, float]) -> SplatScene:
    """`splats` and `stage` share any one frame."""
    surfaces = splats.means[splats.opacity_logits > _SOLID_LOGIT].detach().cpu().double()
    move = stage.to_upright()
    stage, surfaces = stage.moved(move), torch.from_numpy(move.points(surfaces.numpy()))
    position, target = stage.opening_view(_distance_shown(surfaces, stage))
    return SplatScene(moved_splats(splats, move), stage, position, target, name, background)


def in_capture(splats: Splats, stage: Stage, placement: Similarity) -> PlacedSplats:
    """`placement` is from the capture's coordinates. The means are float64, which a position on a map needs."""
    back = placement.inverse()
    moved = moved_splats(splats._replace(means=splats.means.double()), back)
    return PlacedSplats(moved, back.points(stage.centre.numpy()), stage.radius * back.scale)


def _distance_shown(surfaces: Float[Tensor, "points 3"], stage: Stage) -> float:
    """The median over the middle of the opening camera's picture."""
    pose = stage.opening_camera()
    across, depths = ((surfaces - pose[:, 3]) @ pose[:, :3]).split(2, 1)
    shown = -depths[across.abs().amax(1) < -depths[:, 0] * stage.tan_half_fov / 2]
    return float(shown.median()) if len(shown) else stage.radius


def moved_splats(splats: Splats, move: Similarity) -> Splats:
    """On the CPU, with unit quaternions. A camera that is moved in the same way sees the same picture."""
    x, y, z, w = Rotation.from_matrix(move.rotation).as_quat()
    left_product = torch.tensor([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]]).float()
    harmonics = splats.harmonics.detach().cpu()
    return Splats(
        means=torch.from_numpy(move.points(splats.means.detach().cpu().double().numpy())).to(splats.means.dtype),
        log_scales=splats.log_scales.detach().cpu() + float(np.log(move.scale)),
        quats=torch.nn.functional.normalize(splats.quats.detach().cpu(), dim=1) @ left_product.T,
        opacity_logits=splats.opacity_logits.detach().cpu(),
        harmonics=(_harmonics_rotation(move.rotation, harmonics.shape[1]) @ harmonics).contiguous(),
    )


def _harmonics_rotation(rotation: np.ndarray, coeffs: int) -> Float[Tensor, "coeffs coeffs"]:
    """Each degree's harmonics span their own rotations, so a least-squares fit on some directions is exact."""
    directions = torch.randn(64, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    directions /= directions.norm(dim=1, keepdim=True)
    before, after = (_basis(each)[:, :coeffs] for each in (directions, directions @ torch.from_numpy(rotation).T))
    return torch.linalg.lstsq(after, before).solution.float()


def _basis(directions: Float[Tensor, "directions 3"]) -> Float[Tensor, "directions 16"]:
    return torch.stack(formulas.harmonics(*directions.unbind(1)), 1)
