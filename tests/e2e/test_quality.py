"""Quality on real data at a fixed number of steps, so that no score depends on the machine's speed."""

import json
import math

import pytest
import torch
from bare_runs import Scorer, new_learner, read_splits
from commands import NO_VIEWER, run

from hardmine_nerf.captures.views import load_views
from hardmine_nerf.geometry.space import fit_space
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.radiance.corrections.base import Update
from hardmine_nerf.radiance.corrections.poses import PoseCorrection
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.loop import train

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("scene", "floor"), [("blender/mic", 30), ("real/fern", 20)])
def test_real_scenes_with_default_settings(cpu, shared_data, tmp_path, scene, floor):
    run(
        "ns-train",
        "hardmine-ngp",
        "--data",
        shared_data / scene,
        "--max-num-iterations",
        1000,
        *NO_VIEWER,
        cwd=tmp_path,
    )
    (config,) = tmp_path.glob("outputs/*/hardmine-ngp/*/config.yml")
    run("ns-eval", "--load-config", config, cwd=tmp_path)
    assert json.loads((tmp_path / "output.json").read_text())["results"]["psnr"] > floor


def test_refinement_wins_back_three_quarters_of_what_disturbed_poses_lose(cpu, shared_data):
    """Each camera is turned by 0.5 degrees and moved by 0.5% of the scene's size. `-s` shows the scores."""
    views, held_back = read_splits(shared_data / "blender/chair")
    table, scorer = load_views(views), Scorer(held_back, 3)
    space, noise = fit_space(table), PoseCorrection(len(views), "SO3xR3")
    axes = torch.nn.functional.normalize(
        torch.randn(2, len(views), 3, generator=torch.Generator().manual_seed(0)), dim=2
    )
    noise.translations.vectors[:] = axes[0] * 0.005 * 2 * space.radius
    noise.rotations.vectors[:] = axes[1] * math.radians(0.5)
    # Takes out what all cameras share, which aligns them with the true ones.
    noise.update(Update(cpu, 1, table.poses, 0, 0))
    disturbed, scores = table._replace(poses=noise.corrected(table.poses)), []
    for poses, mode in ((table, "off"), (disturbed, "off"), (disturbed, "SO3xR3")):
        learner = new_learner(poses, cpu, MiningSettings(), space=space)
        learner.parts.corrections.poses = PoseCorrection(len(views), mode)
        train(learner, Budget(2500))
        scores.append(scorer(learner.parts.scene))
    print("PSNR with true, disturbed and refined poses:", scores)
    assert scores[2] - scores[1] >= 0.75 * (scores[0] - scores[1]) > 3
