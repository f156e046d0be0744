#!/usr/bin/env python
"""Measures a run's page of splats: its size, its picture, and its speed in Chromium. Run nothing else meanwhile."""

import math
import statistics
import tempfile
from pathlib import Path

import numpy as np
import torch
import tyro
from page_driver import open_page, picture, timed_frame, turn_sheet
from results_page import OUTPUTS, publish

from hardmine_nerf.cli.splats import open_photos, refined_splats
from hardmine_nerf.cli.trained_runs import TrainedRun, open_trained_run
from hardmine_nerf.export.formats.splat_page import packed_to_fit, splat_page_bytes
from hardmine_nerf.export.splat_scene import SplatScene, upright_scene
from hardmine_nerf.geometry.staging import looking_at
from hardmine_nerf.ops.splats.interface import PinholeCamera, Splats
from hardmine_nerf.ops.splats.render import render_splats
from hardmine_nerf.radiance.metrics import mse_to_psnr
from hardmine_nerf.radiance.pictures import stage_of
from hardmine_nerf.splats.scoring import score, splat_painter
from hardmine_nerf.splats.settings import SplatSettings

_TIMED_FRAMES = 5
_SHEET_TILE = {"width": 160, "height": 120}


def main(
    config: tyro.conf.Positional[Path],
    size: tuple[int, int] = (640, 480),
    sheet: Path | None = None,
    sheet_views: int = 24,
    output_dir: Path = OUTPUTS,
) -> None:
    """Args:
    config: Of a finished run. Its kept splats are used, or else they are refined first.
    size: The window's width and height.
    sheet: Save a turn through the filmed directions as this picture. Under each row, it is from 1.5 times as far.
    sheet_views: The most cameras that the turn visits.
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    run = open_trained_run(config)
    splats, cameras = (
        refined_splats(run, config, lambda: open_photos(run, config), SplatSettings()),
        run.training_cameras,
    )
    scene = upright_scene(splats, stage_of(run.scene, cameras), run.name, tuple(cameras.background.tolist()))
    with tempfile.TemporaryDirectory() as scratch:
        page = Path(scratch, "splats.html")
        page.write_bytes(splat_page_bytes(scene))
        figures = {"splats": scene.splats.size, "megabytes": page.stat().st_size / 1e6}
        figures["quantising"] = _quantising_gain(run, config, splats)
        with open_page(page, *size) as tab:
            figures["psnr"] = mse_to_psnr(np.square(picture(tab) / 255 - _opening_view(scene, *size)).mean())
            figures["frame"] = statistics.median(timed_frame(tab) for _ in range(_TIMED_FRAMES))
            if sheet:
                tab.set_viewport_size(_SHEET_TILE)
                poses = scene.stage.poses
                turn_sheet(tab, poses[:: -(-len(poses) // sheet_views)].numpy()).save(sheet)
    publish(output_dir, "splat-page", {"scene": run.name}, figures)


def _quantising_gain(run: TrainedRun, config: Path, splats: Splats) -> float:
    """In dB, against the eval photos."""
    held_back, background = open_photos(run, config)[1], run.training_cameras.background.cpu().float()
    painters = (splat_painter(each, run.scene) for each in (splats, packed_to_fit(splats)[0].splats()))
    before, after = (held_back and score(painter, held_back, background) for painter in painters)
    return after.psnr - before.psnr if before and after else math.nan


def _opening_view(scene: SplatScene, width: int, height: int) -> np.ndarray:
    pose = looking_at(scene.position, scene.target, scene.stage.up)
    focal = min(width, height) / 2 / scene.stage.tan_half_fov
    image = render_splats(scene.splats, PinholeCamera(pose, focal, focal, width / 2, height / 2, width, height))
    return (image.colours + (1 - image.opacities[..., None]) * torch.tensor(scene.background)).clamp(0, 1).numpy()


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
