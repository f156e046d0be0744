"""Eval views get their exposure from other photos and from EXIF, and never from their own pixels."""

import json
import math

import halls
import numpy as np
import pytest
import torch
from commands import NO_VIEWER, run, run_folder, train_words
from PIL import ExifTags, Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hardmine_nerf.captures.shots import read_shots
from hardmine_nerf.radiance.exposure import Shots, guess_log_gains

VIEWS = 48
RANKS = torch.arange(VIEWS)
HELD_BACK = RANKS % 8 == 4


def guess_error(log_gains, turns, log_exposures=None, sequences=None):
    """As a share of the error of no correction."""
    poses = torch.stack([halls.pose((math.cos(a), math.sin(a), 0), (0, 0, 0)) for a in turns.tolist()])
    exposures = torch.full((VIEWS,), torch.nan) if log_exposures is None else log_exposures
    shots = Shots(poses, RANKS, 0 * RANKS if sequences is None else sequences, exposures)
    truth = (log_gains - log_gains[~HELD_BACK].mean())[:, None].expand(-1, 3)
    guessed = guess_log_gains(shots.take(~HELD_BACK), truth[~HELD_BACK], shots.take(HELD_BACK))
    return float((guessed - truth[HELD_BACK]).norm() / truth[HELD_BACK].norm())


def noise(seed):
    return torch.rand(VIEWS, generator=torch.Generator().manual_seed(seed))


def test_exposure_that_drifts_with_time_is_found_by_the_order():
    assert guess_error(0.3 * (RANKS / 5).sin(), 6.28 * noise(0)) < 0.15


@pytest.mark.parametrize("sequences", [None, HELD_BACK.long()])
def test_exposure_that_follows_the_view_is_found_by_the_pose(sequences):
    turns = 6.28 * noise(0)
    assert guess_error(0.3 * turns.sin(), turns, sequences=sequences) < 0.2


def test_exposure_that_jumps_is_found_by_exif():
    assert guess_error(noise(1) / 2.2, RANKS / 8, log_exposures=noise(1) - 5) < 0.1


def test_exposure_that_nothing_predicts_is_left_about_alone():
    assert np.mean([guess_error(noise(seed), RANKS / 8, log_exposures=noise(99)) for seed in range(20)]) < 1.1


def test_shots_are_ordered_as_people_number_them(tmp_path):
    paths = [tmp_path / name for name in ("a/f10.jpg", "b/f1.jpg", "a/f9.jpg")]
    exif = Image.Exif()
    exif.update({ExifTags.Base.ExposureTime: 0.01, ExifTags.Base.ISOSpeedRatings: 400, ExifTags.Base.FNumber: 2.0})
    paths[0].parent.mkdir()
    Image.new("RGB", (4, 4)).save(paths[0], exif=exif)
    shots = read_shots(paths, torch.zeros(3, 3, 4))
    assert shots.ranks.tolist() == [1, 2, 0] and shots.sequences.tolist() == [0, 1, 0]
    assert shots.log_exposures[0] == pytest.approx(0, abs=1e-6) and shots.log_exposures[1:].isnan().all()


def test_by_default_eval_views_get_their_neighbours_exposure_and_the_prior_is_logged(cpu, tmp_path):
    hall, frames = halls.survey(contrast=0.5), []
    for view, (image, pose) in enumerate(zip(hall.images, hall.poses, strict=True)):
        dimmed = image[..., :3] * (0.8 + 0.2 * math.cos(view / 2))
        Image.fromarray(dimmed.astype(np.uint8)).save(tmp_path / f"{view}.png")
        frames.append({"file_path": f"{view}.png", "transform_matrix": pose.tolist()})
    lists = {"train_filenames": [f"{view}.png" for view in range(30) if view != 19], "test_filenames": ["19.png"]}
    (tmp_path / "transforms.json").write_text(json.dumps({"fl_x": 120, "frames": frames, **lists}))
    said = run(*train_words(tmp_path, tmp_path / "out", "a", *NO_VIEWER, "--max-num-iterations", 600))
    folder = run_folder(tmp_path / "out", "a")
    assert "triangulated from the photos" in said
    assert "Train Loss Dict/depth_prior_loss" in EventAccumulator(str(folder)).Reload().Tags()["scalars"]

    def truth_and_render():
        run("ns-eval", "--load-config", folder / "config.yml", "--render-output-path", tmp_path / "seen")
        return np.split(np.asarray(Image.open(tmp_path / "seen/eval_img_0000.png"), float), 2, 1)

    truth, render = truth_and_render()
    assert render.mean() == pytest.approx(truth.mean(), rel=0.1)  # The mean exposure is a third brighter.
    Image.fromarray(hall.images[19]).save(tmp_path / "19.png")
    assert (truth_and_render()[1] == render).all()
