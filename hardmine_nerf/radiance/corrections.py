"""Learns what was wrong with each training view: its pose, and its exposure and white balance."""

from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor, nn

from hardmine_nerf.ops.interface import Backend, Batch, RowGradient, Samples
from hardmine_nerf.radiance.optimizer import adam_step

PoseMode = Literal["off", "SO3xR3", "SE3"]

STEPS_PER_UPDATE = 8
"""A view gets only a few rays a step, so its gradient is summed over several."""
_SHIFT, _TURN, _LOG_GAIN = range(3)
_SHIFT_RATE, _TURN_RATE, _GAIN_RATE = 4e-4, 2e-4, 3e-3


class ViewCorrections(nn.Module):
    """A shift (in scene radii) and a turn about the camera's own centre, both along the world's axes, and RGB gains.

    What all views have in common belongs to the scene, and is taken out after each update. So the field stays in
    the capture's frame and at its mean exposure, where views that were never corrected expect it.
    """

    values: Float[Tensor, "3 views 4"]
    gradients: Float[Tensor, "3 views 4"]
    moments: Float[Tensor, "3 views 8"]

    def __init__(self, views: int, pose_mode: PoseMode, exposure: bool) -> None:
        super().__init__()
        self.pose_mode, self.exposure = pose_mode, exposure
        # Rows have a fourth, unused column, to suit the Adam kernel.
        for name, columns in (("values", 4), ("gradients", 4), ("moments", 8)):
            self.register_buffer(name, torch.zeros(3, views, columns))

    def motions(self) -> Float[Tensor, "views 3 4"]:
        """Each view's rotation and shift."""
        shifts, turns = self.values[_SHIFT, :, :3], self.values[_TURN, :, :3]
        twists = shifts.new_zeros(len(shifts), 4, 4)
        twists[:, :3, :3], twists[:, :3, 3] = cross_matrices(turns), shifts
        motions = torch.linalg.matrix_exp(twists.cpu()).to(twists.device)[:, :3]
        return motions if self.pose_mode == "SE3" else torch.cat([motions[..., :3], shifts[..., None]], 2)

    def corrected(self, poses: Float[Tensor, "views 3 4"]) -> Float[Tensor, "views 3 4"]:
        motions = self.motions()
        return torch.cat([motions[..., :3] @ poses[..., :3], poses[..., 3:] + motions[..., 3:]], 2)

    def log_gains(self) -> Float[Tensor, "views 3"]:
        return self.values[_LOG_GAIN, :, :3]

    def with_gains(self, batch: Batch) -> Batch:
        if not self.exposure:
            return batch
        gains = self.log_gains().exp().index_select(0, batch.views)
        return batch._replace(targets=batch.targets._replace(gains=gains))

    def add_gain_gradients(self, batch: Batch, grad_gains: Float[Tensor, "rays 3"]) -> None:
        if batch.targets.gains is not None:
            self._add(_LOG_GAIN, batch.views, grad_gains * batch.targets.gains)

    def add_pose_gradients(
        self, batch: Batch, samples: Samples, kept: Tensor, grad_positions: Float[Tensor, "kept 3"], contracted: bool
    ) -> None:
        """Exact for uncorrected poses, and off by the size of the turn after that."""
        rays = samples.ray_indices.index_select(0, kept)
        arms = batch.rays.directions.index_select(0, rays) * samples.distances.index_select(0, kept)[:, None]
        grad_points = grad_positions / 2
        if contracted:
            grad_points = _through_contraction(batch.rays.origins.index_select(0, rays) + arms, grad_positions / 4)
        views = batch.views.index_select(0, rays)
        self._add(_SHIFT, views, grad_points)
        self._add(_TURN, views, torch.linalg.cross(arms, grad_points))

    def _add(self, part: int, views: Tensor, gradients: Float[Tensor, "any 3"]) -> None:
        for column in range(3):  # Torch adds single columns several times faster than short rows.
            self.gradients[part, :, column].index_add_(0, views, gradients[:, column])

    def update(
        self, backend: Backend, poses: Float[Tensor, "views 3 4"], pose_share: float, gain_share: float, updates: int
    ) -> None:
        """The shares are of the full learning rates."""
        rates = (_SHIFT_RATE * pose_share, _TURN_RATE * pose_share, _GAIN_RATE * gain_share)
        for values, moments, gradients, rate in zip(self.values, self.moments, self.gradients, rates, strict=True):
            backend.adam(values, moments, RowGradient.of_all_rows(gradients), adam_step(rate, updates))
        self.gradients.zero_()
        self.values[_LOG_GAIN] -= self.values[_LOG_GAIN].mean(0)
        if self.pose_mode != "off":
            self.values[:_LOG_GAIN, :, :3] -= _common_motion(self.values[:_LOG_GAIN, :, :3], poses[..., 3])


def cross_matrices(vectors: Float[Tensor, "views 3"]) -> Float[Tensor, "views 3 3"]:
    """M such that M @ x is vector x x."""
    return torch.linalg.cross(torch.eye(3, device=vectors.device)[None], vectors[:, None])


def _through_contraction(points: Float[Tensor, "kept 3"], grad_contracted: Tensor) -> Float[Tensor, "kept 3"]:
    """The gradient by x, given the one by x * f(m), where m = max |x| and f(m) = 2 / m - 1 / m^2."""
    largest = points.abs().amax(1, keepdim=True)
    inverse = largest.clamp(min=1).reciprocal()
    grad_size = (grad_contracted * points).sum(1, keepdim=True) * 2 * (inverse - 1) * inverse**2
    return grad_contracted * (2 - inverse) * inverse + grad_size * points.sign() * (points.abs() == largest)


def _common_motion(motions: Float[Tensor, "2 views 3"], positions: Float[Tensor, "views 3"]) -> Tensor:
    """The part of the shifts and turns that one shift, turn and scaling of all cameras together explains."""
    modes = torch.zeros(2, len(positions), 3, 7, dtype=torch.float64)
    modes[_SHIFT] = torch.cat(
        [torch.eye(3).expand(len(positions), 3, 3), -cross_matrices(positions.cpu()), positions.cpu()[..., None]], 2
    )
    modes[_TURN, :, :, 3:6] = torch.eye(3)
    modes = modes.view(-1, 7)
    amounts = torch.linalg.solve(modes.T @ modes + 1e-9 * torch.eye(7), modes.T @ motions.flatten().cpu().double())
    return (modes @ amounts).view(motions.shape).to(motions)
