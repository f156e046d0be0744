#!/usr/bin/env python
"""Times what masks, lens distortion, ten times the views and rendering add, each as a ratio to a plain step.

The variants take their steps in turn, so that a change in the machine's load falls on all.
"""

import statistics
import time
from pathlib import Path

import numpy as np
import psutil
import torch
import tyro
from bare_runs import new_learner, read_splits
from results_page import OUTPUTS, publish

from hardmine_nerf.geometry.pixel_table import Photo, build_pixel_table
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.backends import choose_backend, limited_torch_threads
from hardmine_nerf.ops.reference.pixels import pixel_rays
from hardmine_nerf.radiance.renderer import render
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.learner import Learner
from hardmine_nerf.training.loop import train

_TURNS = 20


def main(scene: tyro.conf.Positional[Path], steps: int = 640, output_dir: Path = OUTPUTS) -> None:
    """Args:
    scene: A Blender scene, or a folder with a transforms.json.
    steps: Of each variant.
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    views, backend = read_splits(scene)[0], choose_backend("cpu")
    poses, lenses = torch.stack([view.pose for view in views]), [view.lens for view in views]
    photos = [view.file.read() for view in views]
    rows, columns = np.ogrid[: lenses[0].height, : lenses[0].width]
    stripes = (rows + columns) % 200 > 40
    # A lens for each view, bent too little to change what is learned.
    bent = [lens._replace(directions=lens.directions + 1e-5 * lens.directions**3) for lens in lenses]
    captures = {
        "plain": (poses, lenses, photos),
        "masks": (poses, lenses, [Photo(photo.rgba, stripes) for photo in photos]),
        "distortion": (poses, bent, photos),
        "ten times the views": (poses.repeat(10, 1, 1), lenses * 10, photos * 10),
    }
    learners, megabytes = {}, {}
    for name, capture in captures.items():
        before = psutil.Process().memory_info().rss
        learners[name] = new_learner(build_pixel_table(*capture), backend, MiningSettings())
        learners[name].step(0)
        pixels = learners[name].views.table.pixels.numel()
        megabytes[name] = {
            "pixels": pixels // 10**6,
            "all else": (psutil.Process().memory_info().rss - before - pixels) // 10**6,
        }
    budgets = {name: Budget(steps) for name in learners}
    for turn in range(1, _TURNS + 1):
        for name, learner in learners.items():
            train(learner, budgets[name], turn / _TURNS)
    ratios = {name: budget.seconds / budgets["plain"].seconds for name, budget in budgets.items()}
    with limited_torch_threads(backend.name):
        figures = {"step time": ratios, "MB": megabytes, **_rendering(learners["plain"])}
    publish(output_dir, "overheads", {"scene": scene.name}, figures)


def _rendering(learner: Learner) -> dict[str, float]:
    """Nanoseconds for each point that goes through the density network."""
    scene, table = learner.parts.scene, learner.views.table
    rows, columns = torch.cartesian_prod(*map(torch.arange, table.lenses[0, [4, 3]].tolist())).T
    origins, directions = pixel_rays(table, torch.zeros_like(rows), columns, rows)
    origins, points, trace = origins * scene.space.radius + torch.tensor(scene.space.centre), [], scene.trace

    def counted(*arguments):  # type: ignore[no-untyped-def]
        samples = trace(*arguments)
        points.append(int(samples.evaluated))
        return samples

    scene.trace = counted  # type: ignore[method-assign,assignment]
    scoring, rendering = [], []
    for _ in range(5):
        learner.prepare(1.0)
        batch, start = learner.draw(), time.perf_counter()
        points.clear()
        learner.score(batch)
        scoring.append((time.perf_counter() - start) / sum(points) * 1e9)
        learner.update()
        points.clear()
        start = time.perf_counter()
        for chunk in zip(origins.split(1 << 15), directions.split(1 << 15), strict=True):
            render(scene, *chunk)
        seconds = time.perf_counter() - start
        rendering.append(seconds / sum(points) * 1e9)
    return {
        "scoring ns": statistics.median(scoring),
        "rendering ns": statistics.median(rendering),
        "seconds a picture": seconds,
    }


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
