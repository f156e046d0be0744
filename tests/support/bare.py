"""Trains a generated scene without Nerfstudio."""

import json
import math
from functools import cache

import numpy as np
import torch
from PIL import Image

from hardmine_nerf.geometry.pixel_table import Lens, Photo, build_pixel_table, lattice_pixels
from hardmine_nerf.geometry.space import fit_space
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.reference.pixels import pixel_rays
from hardmine_nerf.radiance.metrics import mse_to_psnr
from hardmine_nerf.radiance.renderer import render
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.settings import SceneSettings
from hardmine_nerf.training.learner import Learner
from hardmine_nerf.training.parts import Parts

SMALL = SceneSettings(log2_hashmap_size=12, max_res=96, hidden_dim=32, march_steps=48)


def pinhole_lens(width, height, focal):
    y, x = lattice_pixels(width, height).unbind(-1)
    directions = torch.stack([(x - width / 2) / focal, (height / 2 - y) / focal, -torch.ones_like(x)], -1)
    return Lens(width, height, torch.zeros_like(directions), directions)


@cache
def load(folder, split="train"):
    meta = json.loads((folder / f"transforms_{split}.json").read_text())
    images = [np.array(Image.open(folder / f"{frame['file_path']}.png").convert("RGBA")) for frame in meta["frames"]]
    poses = torch.tensor([frame["transform_matrix"] for frame in meta["frames"]])[:, :3]
    height, width = images[0].shape[:2]
    return poses, pinhole_lens(width, height, width / 2 / math.tan(meta["camera_angle_x"] / 2)), images


def table_of(poses, lens, images):
    return build_pixel_table(poses, [lens] * len(poses), map(Photo, images))


def make_learner(table, backend, *, seed=1, poses="off", exposure=False, **mining):
    parts = Parts.around(Scene(SMALL, fit_space(table), backend, seed), len(table.poses), poses, exposure)
    return Learner(parts, table.to(backend.device), MiningSettings(**{"samples_per_step": 4000, **mining}), seed)


def train(learner, total, until=None):
    while learner.steps < (until or total):
        learner.step(learner.steps / total)
    return learner


def view_rays(table, view):
    width, height = table.lenses[view, 3:].tolist()
    rows, columns = torch.cartesian_prod(torch.arange(height), torch.arange(width)).T
    return pixel_rays(table, torch.full_like(rows, view), columns, rows)


def psnr_on_test_views(scene, folder):
    poses, lens, images = load(folder, "test")
    table, errors = table_of(poses, lens, images), []
    for view, image in enumerate(images):
        picture, truth = render(scene, *view_rays(table, view)), torch.from_numpy(image).view(-1, 4) / 255
        over_white = truth[:, :3] * truth[:, 3:] + 1 - truth[:, 3:]
        errors.append((picture.colours + 1 - picture.opacities[:, None] - over_white).square().mean())
    return mse_to_psnr(float(sum(errors)) / len(errors))


def whole_state(learner):
    modules = (*learner.parts, learner)
    moments = {str(key): value["moments"] for key, value in learner.optimizer.state_dict()["state"].items()}
    states = {f"{index}.{key}": value for index, each in enumerate(modules) for key, value in each.state_dict().items()}
    return {key: value.clone() if torch.is_tensor(value) else value for key, value in {**states, **moments}.items()}


def differing(first, second):
    """The keys at which two state dicts are not exactly alike."""
    assert first.keys() == second.keys()
    return [
        key for key, a in first.items() if not (torch.equal(a, second[key]) if torch.is_tensor(a) else a == second[key])
    ]
