"""A small run to export."""

import json
import math
import shutil
from types import SimpleNamespace

import numpy as np
from commands import NO_VIEWER, run, run_folder, train_words
from PIL import Image

TURN = np.array([[1, 0, 0], [0, 0.6, -0.8], [0, 0.8, 0.6]])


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
    run("hardmine-nerf", "export", "--load-config", config, "--output", home / "scene.nerf")
    last_render = np.asarray(Image.open(home / "pictures/eval_img_0000.png"))[:, 40:] / 255
    return SimpleNamespace(config=config, scene=home / "scene.nerf", meta=meta, origin=origin, last_render=last_render)
