"""A small run to export."""

import json
import math
import shutil
from types import SimpleNamespace

import numpy as np
import torch
from commands import NO_VIEWER, run, run_folder, train_words
from PIL import Image

from hardmine_nerf.export.compression.quantising import quantise
from hardmine_nerf.export.scene_file import Header, SceneFile

TURN = np.array([[1, 0, 0], [0, 0.6, -0.8], [0, 0.8, 0.6]])


HEADER = Header(
    **{"name": "a", "num_levels": 3, "log2_hashmap_size": 11, "base_res": 8, "max_res": 64, "hidden_dim": 16},
    **{"colour_layers": 1, "contracted": False, "step_size": 0.05, "near": 0, "min_density": 0.1, "slope": 0.4},
    **{"background": (1, 1, 1), "rotation": np.eye(3).tolist(), "centre": (0, 0, 0), "scale": 1},
    **{"up": (0, 0, 1), "position": (3, 0, 1), "target": (0, 0, 0)},
)


def made(most_bytes=9000):
    chance, layout = torch.Generator().manual_seed(0), HEADER.layout
    table = torch.randn(layout.table_rows, 4, generator=chance)
    importance = (2 * torch.randn(layout.table_rows, generator=chance)).exp() * (torch.arange(len(table)) % 5 > 0)
    mlp_params = torch.randn(layout.num_mlp_params, generator=chance).half().float()
    occupied = torch.arange(64**3).view(64, 64, 64) % 999 < 300
    quantised = quantise(layout, table, importance, most_bytes)
    return SceneFile(HEADER, quantised, mlp_params, occupied, torch.eye(4)[None, :3]), table, importance


def export(source, output, *flags):
    run("hardmine-nerf", "export", "--load-config", source, "--output", output, *flags)
    return output


def psnr(one, other):
    return -10 * math.log10(np.square(one - other).mean() + 1e-12)


def train_moved_scene(source, home, *flags):
    """Its capture is tilted, 10 times as large and far from the origin, and is deleted after training."""
    capture = shutil.copytree(source, home / "capture", ignore=shutil.ignore_patterns("transforms_*"))
    meta, origin = json.loads((capture / "transforms.json").read_text()), np.array([4e6, -50, 7])
    for frame in meta["frames"]:
        pose = np.array(frame["transform_matrix"])
        pose[:3, :3], pose[:3, 3] = TURN @ pose[:3, :3], 10 * TURN @ pose[:3, 3] + origin
        frame["transform_matrix"] = pose.tolist()
    last = [meta["frames"][-1]["file_path"]]
    (capture / "transforms.json").write_text(json.dumps({**meta, "val_filenames": last, "test_filenames": last}))
    run(*train_words(capture, home, "a", "--max-num-iterations", 500, *NO_VIEWER, *flags))
    config = run_folder(home, "a") / "config.yml"
    run("ns-eval", "--load-config", config, "--render-output-path", "pictures", cwd=home)
    shutil.rmtree(capture)
    export(config, home / "scene.nerf", "--capture-coordinates")
    last_render = np.asarray(Image.open(home / "pictures/eval_img_0000.png"))[:, 40:] / 255
    return SimpleNamespace(config=config, scene=home / "scene.nerf", meta=meta, origin=origin, last_render=last_render)
