"""Learns what was wrong with each training view. Each kind of correction is a module with the hooks of `Correction`."""

from jaxtyping import Float
from torch import Tensor, nn

from hardmine_nerf.radiance.corrections.base import Correction
from hardmine_nerf.radiance.corrections.exposures import ExposureCorrection
from hardmine_nerf.radiance.corrections.poses import PoseCorrection, PoseMode

__all__ = ["PoseMode", "ViewCorrections"]


class ViewCorrections(nn.Module):
    """What all views have in common belongs to the scene, and each correction takes it out after an update.

    So the field stays in the capture's frame and at its mean exposure, where uncorrected views expect it.
    """

    def __init__(self, views: int, pose_mode: PoseMode, exposure: bool) -> None:
        super().__init__()
        self.poses, self.exposures = PoseCorrection(views, pose_mode), ExposureCorrection(views, exposure)

    @staticmethod
    def of_gains(log_gains: Float[Tensor, "views 3"]) -> "ViewCorrections":
        corrections = ViewCorrections(len(log_gains), "off", True)
        corrections.log_gains().copy_(log_gains)
        return corrections

    def enabled(self) -> list[Correction]:
        return [each for each in self.children() if isinstance(each, Correction) and each.enabled]

    def corrected(self, poses: Float[Tensor, "views 3 4"]) -> Float[Tensor, "views 3 4"]:
        return self.poses.corrected(poses)

    def log_gains(self) -> Float[Tensor, "views 3"]:
        return self.exposures.log_gains.vectors
