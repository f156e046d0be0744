"""Pose refinement."""

from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.radiance.corrections.base import Correction, StepGradients, Update, ViewVectors

PoseMode = Literal["off", "SO3xR3", "SE3"]

_TRANSLATION_RATE, _ROTATION_RATE = 4e-4, 2e-4


class PoseCorrection(Correction):
    """A translation (in scene radii) and a rotation vector about the camera's own centre, along the world's axes."""

    def __init__(self, views: int, mode: PoseMode) -> None:
        super().__init__()
        self.mode, self.enabled = mode, mode != "off"
        self.translations, self.rotations = ViewVectors(views), ViewVectors(views)

    def motions(self) -> Float[Tensor, "views 3 4"]:
        """Each view's rotation matrix and translation, by the exponential map."""
        translations = self.translations.vectors
        twists = translations.new_zeros(len(translations), 4, 4)
        twists[:, :3, :3], twists[:, :3, 3] = cross_matrices(self.rotations.vectors), translations
        motions = torch.linalg.matrix_exp(twists.cpu()).to(twists.device)[:, :3]
        return motions if self.mode == "SE3" else torch.cat([motions[..., :3], translations[..., None]], 2)

    def corrected(self, poses: Float[Tensor, "views 3 4"]) -> Float[Tensor, "views 3 4"]:
        motions = self.motions()
        return torch.cat([motions[..., :3] @ poses[..., :3], poses[..., 3:] + motions[..., 3:]], 2)

    def add_gradients(self, step: StepGradients) -> None:
        """Exact for uncorrected poses, and off by the size of the rotation after that."""
        assert step.positions is not None
        batch, rays = step.batch, step.samples.ray_indices.index_select(0, step.kept)
        arms = batch.rays.directions.index_select(0, rays) * step.samples.distances.index_select(0, step.kept)[:, None]
        grad_points = step.positions / 2
        if step.contracted:
            grad_points = _through_contraction(batch.rays.origins.index_select(0, rays) + arms, step.positions / 4)
        views = batch.views.index_select(0, rays)
        self.translations.add_gradients(views, grad_points)
        self.rotations.add_gradients(views, torch.linalg.cross(arms, grad_points))

    def update(self, update: Update) -> None:
        self.translations.descend(update, _TRANSLATION_RATE * update.pose_rate_share)
        self.rotations.descend(update, _ROTATION_RATE * update.pose_rate_share)
        both = self.translations.vectors, self.rotations.vectors
        for vectors, common in zip(both, _common_motion(torch.stack(both), update.poses[..., 3]), strict=True):
            vectors.sub_(common)


def cross_matrices(vectors: Float[Tensor, "views 3"]) -> Float[Tensor, "views 3 3"]:
    """M such that M @ x is vector x x."""
    return torch.linalg.cross(torch.eye(3, device=vectors.device)[None], vectors[:, None])


def _through_contraction(points: Float[Tensor, "kept 3"], grad_contracted: Tensor) -> Float[Tensor, "kept 3"]:
    """The gradient by x, given the one by x * f(m), where m = max |x| and f(m) = 2 / m - 1 / m^2.

    That is Mip-NeRF 360's contraction (Barron et al. 2022, Eq. 10), with the maximum norm.
    """
    largest = points.abs().amax(1, keepdim=True)
    inverse = largest.clamp(min=1).reciprocal()
    grad_size = (grad_contracted * points).sum(1, keepdim=True) * 2 * (inverse - 1) * inverse**2
    return grad_contracted * (2 - inverse) * inverse + grad_size * points.sign() * (points.abs() == largest)


def _common_motion(motions: Float[Tensor, "2 views 3"], positions: Float[Tensor, "views 3"]) -> Tensor:
    """The part of the translations and rotations that one similarity transform of all cameras explains."""
    modes = torch.zeros(2, len(positions), 3, 7, dtype=torch.float64)
    modes[0] = torch.cat(
        [torch.eye(3).expand(len(positions), 3, 3), -cross_matrices(positions.cpu()), positions.cpu()[..., None]], 2
    )
    modes[1, :, :, 3:6] = torch.eye(3)
    modes = modes.view(-1, 7)
    amounts = torch.linalg.solve(modes.T @ modes + 1e-9 * torch.eye(7), modes.T @ motions.flatten().cpu().double())
    return (modes @ amounts).view(motions.shape).to(motions)
