#!/usr/bin/env python
"""How far up moves when a run's photos are turned. That only rolls its cameras, so the field is not trained again."""

import math
from dataclasses import replace
from pathlib import Path

import torch
import tyro
from results_page import OUTPUTS, publish

from hardmine_nerf.captures.reader import read_capture
from hardmine_nerf.captures.record import Capture, poses_of
from hardmine_nerf.cli.finding_runs import find_run
from hardmine_nerf.cli.trained_runs import TrainedRun, open_trained_run
from hardmine_nerf.geometry.gravity import turned
from hardmine_nerf.radiance.pictures import stage_of
from hardmine_nerf.studio.runs.config_file import read_config


def main(runs: tyro.conf.Positional[list[Path]], output_dir: Path = OUTPUTS) -> None:
    """Args:
    runs: Of captures whose photos are upright.
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    for config in map(find_run, runs):
        run = open_trained_run(config)
        capture = read_capture(read_config(config).pipeline.settings.datamanager.settings.data)
        upright, errors = _up(run, 0, None), {}
        for name, stated in (("stated", capture), ("alone", None)):
            errors[name] = [
                math.degrees(math.acos(min(float(_up(run, side, stated) @ upright), 1))) for side in (1, 2, 3)
            ]
        publish(output_dir, "up", {"scene": run.name}, errors)


def _up(run: TrainedRun, side: int, capture: Capture | None) -> torch.Tensor:
    """With a `capture`, what its file would then state counts too."""
    cameras, stated = run.training_cameras, None
    if capture is not None:
        rolled = turned(torch.from_numpy(poses_of(capture.frames)), side).numpy()
        frames = [frame._replace(pose=pose) for frame, pose in zip(capture.frames, rolled, strict=True)]
        stated = replace(capture, frames=frames).stated_up
    poses, tan_half_fovs = turned(cameras.poses, side), cameras.tan_half_fovs.roll(side, 1)
    return stage_of(run.scene, cameras._replace(poses=poses, tan_half_fovs=tan_half_fovs, stated_up=stated)).up


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
