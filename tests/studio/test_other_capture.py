"""Through another capture's cameras, a correction applies to its own photo and to no other."""

import json
import shutil

import numpy as np
import pytest
import torch
from commands import NO_VIEWER, checkpoint_of, run, run_folder, train_words
from PIL import Image, ImageOps

from hardmine_nerf.federated.sources import ClientDataManager, OwnFolder
from hardmine_nerf.settings import InputError

VIEWS = 8


def write_capture(scene, folder, order=1):
    meta = json.loads((scene / "transforms.json").read_text())
    frames = meta["frames"][:VIEWS][::order]
    folder.mkdir(exist_ok=True)
    for index, frame in enumerate(frames):  # Parsers sort the frames by name.
        frame["file_path"] = shutil.copy(scene / frame["file_path"], folder / f"{index}.png").name
    kept = {key: meta[key] for key in ("w", "h", "cx", "cy", "fl_x", "fl_y")}
    (folder / "transforms.json").write_text(json.dumps({**kept, "frames": frames}))
    return folder


@pytest.fixture
def config(cpu, open_scene, tmp_path):
    """Of a run whose views each have another exposure and translation."""
    flags = ["--max-num-iterations", 20, "--pipeline.model.camera-optimizer.mode", "SO3xR3", *NO_VIEWER]
    run(*train_words(write_capture(open_scene, tmp_path / "own"), tmp_path, "a", *flags))
    state = torch.load(path := checkpoint_of(run_folder(tmp_path, "a")))
    for name in ("exposures.log_gains", "poses.translations"):
        state["pipeline"][f"_model.corrections.{name}.values"][:, :3] = torch.linspace(-1, 0.5, VIEWS)[:, None]
    torch.save(state, path)
    return run_folder(tmp_path, "a") / "config.yml"


def renders(config, data):
    flags = ["--split", "train", "--rendered-output-names", "rgb", "--image-format", "png", "--output-path", data]
    run("ns-render", "dataset", "--load-config", config, "--data", data, *flags)
    return np.stack([np.asarray(Image.open(path), float) for path in sorted(data.glob("train/rgb/*.png"))])


def test_exposures_go_with_their_photos(config, open_scene, tmp_path):
    own = renders(config, tmp_path / "own")
    assert len(own) == VIEWS and own[0].mean() < 0.8 * own[-1].mean()
    assert np.abs(renders(config, write_capture(open_scene, tmp_path / "reversed", -1))[::-1] - own).mean() < 0.5
    for path in write_capture(open_scene, tmp_path / "relit").glob("*.png"):
        ImageOps.invert(Image.open(path).convert("RGB")).save(path)
    at_the_mean = renders(config, tmp_path / "relit")
    assert at_the_mean[0].mean() > 1.2 * own[0].mean() and at_the_mean[-1].mean() < own[-1].mean()


def test_pose_corrections_go_with_their_photos(config, open_scene, tmp_path):
    def exported():
        run("ns-export", "cameras", "--load-config", config, "--output-dir", tmp_path)
        return np.array([frame["transform"] for frame in json.loads((tmp_path / "transforms_train.json").read_text())])

    before = exported()
    write_capture(open_scene, tmp_path / "own", -1)
    assert np.abs(exported()[::-1] - before).max() < 1e-4


def test_a_clients_folder_without_masks_cannot_mean_them_as_empty(capture):
    with pytest.raises(InputError, match=f"masks empty needs masks, and {capture} has none"):
        _ = ClientDataManager(OwnFolder(capture, masks="empty")).views
