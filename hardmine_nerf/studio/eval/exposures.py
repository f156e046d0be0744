"""Renders a training view at its photo's exposure, an eval view at an interpolated one, and all others at the mean."""

from functools import cached_property

import torch
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras
from torch import Tensor

from hardmine_nerf.captures.shots import read_shots
from hardmine_nerf.radiance.corrections import ViewCorrections
from hardmine_nerf.radiance.exposure import Shots, guess_log_gains
from hardmine_nerf.studio.data.dataset import CaptureDataset


class ViewExposures:
    """A view is known by its pose, which is all that every tool hands to a model."""

    def __init__(self, corrections: ViewCorrections, datasets: list[CaptureDataset], rows: list[int | None]) -> None:
        """`rows` has each view's row in the corrections, if it was trained on."""
        self._corrections, self._rows = corrections, rows
        self._paths = [path for each in datasets for path in each.image_filenames]
        self._poses = torch.cat([each.cameras.camera_to_worlds.cpu() for each in datasets])

    @cached_property
    def _shots(self) -> Shots:
        return read_shots(self._paths, self._poses)

    def gains(self, camera: Cameras) -> Float[Tensor, "3"] | None:
        log_gains, pose = self._corrections.log_gains().cpu(), camera.camera_to_worlds.cpu().flatten()[:12]
        matches = ((self._poses.flatten(1) - pose).abs().amax(1) < 1e-6).nonzero()
        if len(matches) == 0 or not log_gains.any():
            return None
        view = int(matches[-1])  # An eval photo may share its pose with a training one.
        if (own := self._rows[view]) is not None:
            return log_gains[own].exp()
        trained = {row: self._rows.index(row) for row in self._rows if row is not None}
        if not trained:
            return None
        known, asked = self._shots.take(torch.tensor([*trained.values()])), self._shots.take(slice(view, view + 1))
        return guess_log_gains(known, log_gains[[*trained]], asked)[0].exp()
