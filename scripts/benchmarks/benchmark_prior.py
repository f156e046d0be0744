#!/usr/bin/env python
"""Times what the depth prior adds to a step and to start-up. Run nothing else meanwhile."""

import statistics
import time
from pathlib import Path

import torch
import tyro
from bare_runs import new_learner
from results_page import OUTPUTS, publish

from hardmine_nerf.captures.views import load_views, points_of, read_views
from hardmine_nerf.geometry.points import PointCloud, SeenPoints
from hardmine_nerf.geometry.space import locate_scene
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.backends import choose_backend, limited_torch_threads
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.depth_prior import DepthPrior
from hardmine_nerf.training.learner import Learner
from hardmine_nerf.training.loop import train

_SIZES = ((300, 500_000), (600, 1_000_000))
_TRACK_LENGTH = 6


def main(scene: tyro.conf.Positional[Path], scale: float = 1.0, steps: int = 600, output_dir: Path = OUTPUTS) -> None:
    """Args:
    scene: An unbounded capture with sparse points.
    scale: Of its photos.
    steps: To train first, and then as many to time.
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    views = read_views(scene, scale=scale)
    if (points := points_of(views)) is None:
        raise SystemExit(f"Error: {scene} has no sparse points.")
    learner = new_learner(load_views(views), choose_backend("cpu"), MiningSettings(), points=points)
    train(learner, Budget(steps))
    figures = {"A step, with the prior over without": _step_ratio(learner, steps)}
    for count, size in _SIZES:
        table = load_views([views[index % len(views)] for index in range(count)])
        cloud = PointCloud(points[0].cloud.positions[torch.arange(size) % len(points[0].cloud.positions)])
        tracked = [SeenPoints(cloud, each) for each in torch.randint(size, (count, _TRACK_LENGTH * size // count))]
        for name, given in ((f"{size:,} tracked points", tracked), ("none, so triangulating", None)):
            start = time.perf_counter()
            space, depths = locate_scene(table, given)
            DepthPrior.of(table, depths, space.radius)
            figures[f"Seconds for the depths and the box: {count} views and {name}"] = time.perf_counter() - start
    publish(output_dir, "prior", {"scene": scene.name}, {"figures": figures})


def _step_ratio(learner: Learner, steps: int) -> float:
    """Of the time a sample. One field takes both kinds of step in turn, so that its rays are as long in each."""
    priors, times = (learner.views.depth_prior, None), (list[float](), list[float]())
    with limited_torch_threads("cpu"):
        for step in range(steps):
            turn = (step + 1) // 2 % 2
            learner.views.depth_prior, start = priors[turn], time.perf_counter()
            samples = learner.step(0.9)[0].samples.total()
            times[turn].append((time.perf_counter() - start) / samples)
    return statistics.median(times[0]) / statistics.median(times[1])


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
