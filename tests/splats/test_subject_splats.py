"""The subject alone as splats: its mattes, its outline, and its background."""

import math

import numpy as np
import pytest
import torch
from commands import NO_VIEWER, run
from PIL import Image
from scipy.ndimage import binary_dilation

from hardmine_nerf.cli.export_sources import open_source
from hardmine_nerf.demo import figurine
from hardmine_nerf.demo.scene import orbit_pose
from hardmine_nerf.export.formats.interface import SceneOptions
from hardmine_nerf.ops.splats.interface import PinholeCamera
from hardmine_nerf.ops.splats.render import splat_renderer
from hardmine_nerf.settings import InputError
from hardmine_nerf.splats.settings import SplatSettings
from hardmine_nerf.splats.subject.matting import matted


def test_a_matte_that_is_too_wide_moves_to_the_edge_and_takes_no_background_along():
    alpha = (20.5 - np.hypot(*np.mgrid[-32:32, -32:32])).clip(0, 1)[..., None]
    photo = (alpha * (200, 0, 0) + (1 - alpha) * (0, 200, 0)).astype(np.uint8)
    rgba = matted(photo, binary_dilation(alpha[..., 0] > 0.5, iterations=2).astype(np.float32), 3)
    assert np.abs(rgba[..., 3:] / 255 - alpha).max() < 0.25 and rgba[..., 1].max() < 20
    assert (rgba[..., :3] <= rgba[..., 3:]).all()


@pytest.mark.parametrize(
    ("typed", "colour"), [("White", (1, 1, 1)), ("#f00", (1, 0, 0)), ("0033ff", (0, 0.2, 1)), ("black", (0, 0, 0))]
)
def test_a_background_is_a_name_or_a_code(typed, colour):
    assert SceneOptions(background=typed).background_colour() == colour


@pytest.mark.parametrize("typed", ["", "blak", "#12345", "#ffffff80", "rgb(300,0,0)", "red; }"])
def test_any_other_background_is_refused(typed):
    with pytest.raises(InputError, match="--background must be a colour"):
        SceneOptions(background=typed)


@pytest.mark.slow
def test_the_figurines_outline_overlaps_the_true_one_from_unseen_views(cpu, tmp_path):
    figurine.write_capture(tmp_path / "capture", size=300, views=44)
    named = "--output-dir", tmp_path, "--experiment-name", "e", "--timestamp", "a"
    run("ns-train", "hardmine-ngp", "--data", tmp_path / "capture", *named, "--max-num-iterations", 1500, *NO_VIEWER)
    folder, limits = tmp_path / "e/hardmine-ngp/a", ("--max-steps", 600, "--max-splats", 40_000)
    run("hardmine-nerf", "export", folder, "--subject", "--background", "blue", *limits, "--output", tmp_path / "a.png")
    assert [each.name for each in folder.glob("*.safetensors")] == ["subject-40000.safetensors"]
    picture = np.asarray(Image.open(tmp_path / "a.png"))
    assert (picture[[0, -1]] == (0, 0, 255)).all() and (picture[540, 960] != (0, 0, 255)).any()

    splats = open_source(folder / "config.yml", SceneOptions(subject=True)).splats_in_capture(SplatSettings()).splats
    draw, focal = splat_renderer(splats._replace(means=splats.means.float())), figurine.focal_length(400)
    overlaps, see_through = {}, []
    for elevation in (-70, 0, 10, 30, 60, 80):  # The photos are from 15 to 50 degrees.
        overlaps[elevation] = []
        for azimuth in np.arange(6) + elevation:
            pose = orbit_pose(azimuth, math.sin(math.radians(elevation)))[:3]
            opacities = draw(PinholeCamera(torch.tensor(pose).float(), focal, focal, 200, 200, 400, 400)).opacities
            drawn, true = opacities.numpy() > 0.5, figurine.outline(pose, 400, focal)
            overlaps[elevation].append((drawn & true).sum() / (drawn | true).sum())
            see_through.append((opacities.numpy()[~binary_dilation(~true, iterations=3)] < 0.9).mean())
    print("IoU by elevation:", {key: f"{np.mean(each):.4f}" for key, each in overlaps.items()}, max(see_through))
    assert min(map(np.mean, overlaps.values())) > 0.97 and max(see_through) < 0.01
