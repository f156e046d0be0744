#!/usr/bin/env python
"""Trains on a generated room with blank walls, with and without depth maps as a LiDAR phone writes them."""

import json
import tempfile
from pathlib import Path

import numpy as np
import tyro
from bare_runs import Scorer, new_learner
from PIL import Image
from results_page import OUTPUTS, publish

from hardmine_nerf.captures.views import load_views, read_views
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.backends import choose_backend
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.loop import train

WIDTH, HEIGHT, FOCAL = 256, 192, 190
_DEPTH_STRIDE, _HELD_BACK = 4, 8
_ROOM = np.array([[-3, -2.5, 0], [3, 2.5, 2.7]])
_FURNITURE = np.array(
    [[[1.9, -1.5, 0], [3, 0.3, 0.9]], [[-3, 1, 0], [-2.3, 2.5, 2]], [[-1, -2.5, 0], [0.6, -1.7, 0.7]]], float
)


def write_room(folder: Path, views: int, seed: int, with_depths: bool) -> None:
    """Each wall and each face of the furniture has one colour. The eval views stand elsewhere in the room."""
    generator, frames = np.random.default_rng(seed), []
    colours = generator.uniform(0.45, 0.85, (1 + len(_FURNITURE), 6, 3))
    colours[1:] *= 0.6
    for view in range(views + _HELD_BACK):
        turn = 2 * np.pi * (view / views if view < views else (view - views + 0.4) / _HELD_BACK)
        position = np.array([0, 0, 1.4]) + generator.uniform(-1, 1, 3) * (0.9, 0.8, 0.25)
        back = -np.array([np.cos(turn), np.sin(turn), generator.uniform(-0.35, 0.05)])
        back /= np.linalg.norm(back)
        right = np.cross((0, 0, 1), back) / np.hypot(*back[:2])
        pose = np.stack([right, np.cross(back, right), back, position], 1)
        Image.fromarray(np.uint8(255 * _trace(pose, colours, 1)[0])).save(folder / f"{view}.png")
        frames.append({"file_path": f"{view}.png", "transform_matrix": pose.tolist()})
        if with_depths:
            depths = _trace(pose, colours, _DEPTH_STRIDE)[1]
            depths[np.random.default_rng(view).random(depths.shape) < 0.05] = 0
            Image.fromarray(np.rint(1000 * depths).astype(np.uint16)).save(folder / f"{view}_depth.png")
            frames[-1]["depth_file_path"] = f"{view}_depth.png"
    lists = {"test_filenames": [frame["file_path"] for frame in frames[views:]]}
    (folder / "transforms.json").write_text(json.dumps({"fl_x": FOCAL, "frames": frames, **lists}))


def _trace(pose: np.ndarray, colours: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Colours, and depths along the camera's axis."""
    y, x = np.mgrid[:HEIGHT:stride, :WIDTH:stride] + stride / 2
    rays = np.dstack([(x - WIDTH / 2) / FOCAL, (HEIGHT / 2 - y) / FOCAL, -np.ones_like(x)]) @ pose[:, :3].T
    exits = ((_ROOM[:, None, None] - pose[:, 3]) / rays).max(0)
    depths, axes, owners = exits.min(2), exits.argmin(2), np.zeros(x.shape, int)
    for number, box in enumerate(_FURNITURE, 1):
        entries, leaves = np.sort((box[:, None, None] - pose[:, 3]) / rays, 0)
        met = (entries.max(2) > 0) & (entries.max(2) < np.minimum(leaves.min(2), depths))
        depths[met], axes[met], owners[met] = entries.max(2)[met], entries.argmax(2)[met], number
    return colours[owners, 2 * axes + (np.take_along_axis(rays, axes[..., None], 2)[..., 0] > 0)], depths


def psnr_of_room(views: int, seed: int, steps: int, with_depths: bool) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        write_room(Path(scratch), views, seed, with_depths)
        posed, held_back = (read_views(Path(scratch), split) for split in ("train", "test"))
        maps = [view.depth for view in posed]
        learner = new_learner(load_views(posed), choose_backend("cpu"), MiningSettings(), maps=maps)
        train(learner, Budget(steps))
        return Scorer(held_back, stride=2)(learner.parts.scene)


def main(views: int = 30, steps: int = 600, seed: int = 0, output_dir: Path = OUTPUTS) -> None:
    """Args:
    views: For training.
    steps: Of each run.
    seed: Of the colours and the cameras.
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    figures = {name: psnr_of_room(views, seed, steps, name == "with") for name in ("without", "with")}
    publish(output_dir, "depth", {"views": views, "steps": steps, "seed": seed}, figures)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
