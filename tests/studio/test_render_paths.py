"""`ns-render interpolate` and `spiral` have a path to follow, however few the eval views."""

import json

import numpy as np
import pytest
from commands import NO_VIEWER, federated_words, run, run_folder, train_words
from PIL import Image

PATHS = {"interpolate": ["--interpolation-steps", 2], "spiral": ["--seconds", 0.1]}


def frames_of(folder, scratch, command, *flags):
    """What the command said, and its frames as [frames, height, width, 3]."""
    words = [*PATHS[command], *flags, "--output-format", "images", "--image-format", "png", "--output-path", "frames"]
    said = run("ns-render", command, "--load-config", folder / "config.yml", *words, cwd=scratch)
    return said, np.stack([np.asarray(Image.open(path))[..., :3] for path in sorted(scratch.glob("frames/*.png"))])


def small_run(scene, folder, eval_views):
    """Six training photos."""
    meta = json.loads((scene / "transforms.json").read_text())
    frames = [{**frame, "file_path": str(scene / frame["file_path"])} for frame in meta["frames"][: 6 + eval_views]]
    camera = {key: meta[key] for key in ("w", "h", "cx", "cy", "fl_x", "fl_y")}
    (folder / "transforms.json").write_text(json.dumps({**camera, "frames": frames}))
    parser = ["nerfstudio-data", "--train-split-fraction", 5.9 / len(frames)]
    run(*train_words(folder, folder, "run", "--max-num-iterations", 2, *NO_VIEWER, *parser))
    return run_folder(folder, "run")


@pytest.fixture(scope="module")
def runs(cpu, open_scene, tmp_path_factory):
    """By their number of eval views."""
    return [small_run(open_scene, tmp_path_factory.mktemp("small"), views) for views in range(3)]


@pytest.mark.parametrize(
    ("eval_views", "words", "count", "falls_back"),
    [
        (2, ["interpolate"], 2, False),
        (1, ["interpolate"], 10, True),
        (0, ["interpolate", "--order-poses", True], 10, True),
        (1, ["interpolate", "--pose-source", "train"], 10, False),
        (1, ["spiral"], 2, False),
        (0, ["spiral"], 2, True),
    ],
)
def test_too_few_eval_views_give_way_to_the_training_ones(runs, tmp_path, eval_views, words, count, falls_back):
    said, frames = frames_of(runs[eval_views], tmp_path, *words)
    assert frames.shape == (count, 40, 40, 3)
    assert ("uses the training cameras" in said) == falls_back


def test_the_nearest_photo_is_shown_beside_a_frame(runs, tmp_path):
    assert frames_of(runs[2], tmp_path, "spiral", "--render-nearest-camera", True)[1].shape == (2, 40, 80, 3)


def test_a_coordinator_without_photos_renders_from_its_stand_ins(cpu, object_scene, tmp_path):
    flags = ["--pipeline.client-folders", object_scene, "--pipeline.rounds", 2, "--pipeline.local-steps", 40]
    run(*federated_words(tmp_path, "a", *flags, *NO_VIEWER))
    frames = frames_of(tmp_path / "e/federated-nerf/a", tmp_path, "spiral", "--downscale-factor", 8)[1]
    # Only from outside is the object darker than the white around it.
    assert frames[:, 0, 0].mean() > frames[:, 12:20, 12:20].mean() + 40
