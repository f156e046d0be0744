"""Renders a capture's own views at their photos' exposure, and all others at the mean one."""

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

    def __init__(self, corrections: ViewCorrections, trained: CaptureDataset, held_back: CaptureDataset) -> None:
        self._corrections, self._trained = corrections, len(trained)
        self._paths = [*trained.image_filenames, *held_back.image_filenames]
        self._poses = torch.cat([each.cameras.camera_to_worlds.cpu() for each in (trained, held_back)])

    @cached_property
    def _shots(self) -> Shots:
        return read_shots(self._paths, self._poses)

    def gains(self, camera: Cameras) -> Float[Tensor, "3"] | None:
        log_gains, pose = self._corrections.log_gains().cpu(), camera.camera_to_worlds.cpu().flatten()[:12]
        matches = ((self._poses.flatten(1) - pose).abs().amax(1) < 1e-6).nonzero()
        if len(matches) == 0 or not log_gains.any():
            return None
        # Not by its number alone: a held-back photo may share its pose with a training one.
        view = int(matches[-1])
        if self._paths[view] in self._paths[: self._trained]:
            return log_gains[self._paths.index(self._paths[view])].exp()
        trained, asked = self._shots.take(slice(self._trained)), self._shots.take(slice(view, view + 1))
        return guess_log_gains(trained, log_gains, asked)[0].exp()
