"""A capture whose photos lie on their side stands upright in the tools and the exports, at its real size."""

import json

import numpy as np
import pytest
import torch
from commands import NO_VIEWER, run, run_folder, train_words
from PIL import Image
from splat_samples import TILTED, read_ply

from hardmine_nerf import load_scene
from hardmine_nerf.geometry.gravity import turned

pytestmark = pytest.mark.slow
UP = TILTED.rotation[:, 2]


@pytest.fixture(scope="module")
def sideways(cpu, open_scene, tmp_path_factory):
    """In a frame that says nothing, and wider than high when upright."""
    folder, meta = tmp_path_factory.mktemp("sideways"), json.loads((open_scene / "transforms.json").read_text())
    poses = turned(torch.tensor([frame["transform_matrix"][:3] for frame in meta["frames"]]), 1).numpy()
    frames = []
    for index, (frame, pose) in enumerate(zip(meta["frames"], TILTED.poses(poses), strict=True)):
        photo = Image.open(open_scene / frame["file_path"]).crop((0, 4, 40, 36))
        photo.transpose(Image.Transpose.ROTATE_90).save(folder / f"{index:02}.png")
        frames.append({"file_path": f"{index:02}.png", "transform_matrix": pose.tolist()})
    lens = {"w": 32, "h": 40, "cx": 16, "cy": 20, "fl_x": meta["fl_x"], "fl_y": meta["fl_y"]}
    (folder / "transforms.json").write_text(json.dumps({**lens, "frames": frames}))
    run(*train_words(folder, folder, "a", "--max-num-iterations", 400, *NO_VIEWER))
    return folder


def test_the_viewer_and_the_exports_share_one_up_which_the_config_can_set(sideways, tmp_path):
    import nerfstudio.scripts.train  # noqa: F401  Its other modules only import in this one's order.
    from nerfstudio.utils.eval_utils import eval_setup

    config = run_folder(sideways, "a") / "config.yml"
    found = config.read_text()
    for text, expected in ((found.replace(" up: null", " up: right"), -UP), (found, UP)):
        config.write_text(text)
        run("hardmine-nerf", "export", sideways / "e", "--output", tmp_path / "a.nerf")
        up, pipeline = load_scene(tmp_path / "a.nerf").up, eval_setup(config)[1]
        assert up @ expected > 0.999
        assert pipeline.stage().up.numpy() == pytest.approx(pipeline.datamanager.placement().rotation @ up, abs=1e-4)


def test_ns_render_turns_its_paths_upright(sideways, tmp_path):
    def first_frame(command, *flags):
        flags = [*flags, "--image-format", "png", "--output-path", tmp_path / command]
        run("ns-render", command, "--load-config", run_folder(sideways, "a") / "config.yml", *flags)
        return np.asarray(Image.open(min((tmp_path / command).rglob("*.png"))))[..., :3].astype(float)

    as_stored = first_frame("dataset", "--rendered-output-names", "rgb")
    for path in (["interpolate", "--interpolation-steps", 2], ["spiral", "--seconds", 0.05, "--radius", 1e-4]):
        frame = first_frame(*path, "--output-format", "images")
        upright, upside_down = (np.abs(np.rot90(as_stored, turn) - frame).mean() for turn in (-1, 1))
        assert upright < upside_down / 3


def test_all_files_get_one_size_in_metres(sideways, tmp_path):
    flags = ["--max-steps", 40, "--max-splats", 2000, "--height-metres"]
    for name, metres in (("a", 1), ("b", 3)):
        outputs = (tmp_path / f"{name}.{ending}" for ending in ("ply", "nerf"))
        run("hardmine-nerf", "export", sideways / "e", "--output", *outputs, *flags, metres)
    small, large = (read_ply((tmp_path / f"{name}.ply").read_bytes()).means.numpy() for name in "ab")
    assert large == pytest.approx(3 * small, rel=1e-3, abs=1e-4)
    scene = load_scene(tmp_path / "b.nerf")
    pose, lens = scene.opening_view(9, 9)
    middle = pose[:, 3] - scene.render(pose, lens, 9, 9).depth[4, 4] * pose[:, 2]
    assert scene.up == pytest.approx([0, 1, 0], abs=1e-6) and -0.1 < middle[1] < 3
    assert np.linalg.norm(large * (1, -1, -1) - middle, axis=1).min() < 0.5
