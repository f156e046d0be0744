"""`ns-render interpolate` and `spiral` give frames like the photos, whatever the cameras and the split."""

import json

import numpy as np
import pytest
import torch
from commands import NO_VIEWER, federated_words, run, run_folder, train_words
from nerfstudio.cameras.camera_paths import get_spiral_path
from nerfstudio.cameras.cameras import Cameras, CameraType
from PIL import Image

from hardmine_nerf.studio.eval.render_paths import centred, unrolled

PATHS = {"interpolate": ["--interpolation-steps", 2], "spiral": ["--seconds", 0.1]}


def frames_of(folder, scratch, command, *flags):
    """What the command said, and its frames as [frames, height, width, 3]."""
    words = [*PATHS[command], *flags, "--output-format", "images", "--image-format", "png", "--output-path", "frames"]
    said = run("ns-render", command, "--load-config", folder / "config.yml", *words, cwd=scratch)
    return said, np.stack([np.asarray(Image.open(path))[..., :3] for path in sorted(scratch.glob("frames/*.png"))])


def cropped_run(scene, folder, eval_views):
    """Six training photos of 33 x 26, cut off centre. The first is at twice that size."""
    meta = json.loads((scene / "transforms.json").read_text())
    frames = meta["frames"][4 : 10 + eval_views]
    for index, frame in enumerate(frames):
        zoom, name = 1 if index else 2, f"{index}.png"
        photo = Image.open(scene / frame["file_path"]).crop((7, 12, 40, 38))
        photo.resize((33 * zoom, 26 * zoom)).save(folder / name)
        camera = {"w": 33, "h": 26, "cx": 13, "cy": 8, "fl_x": meta["fl_x"], "fl_y": meta["fl_y"]}
        frame.update({key: zoom * value for key, value in camera.items()}, file_path=name)
    (folder / "transforms.json").write_text(json.dumps({"frames": frames}))
    parser = ["nerfstudio-data", "--train-split-fraction", 5.9 / len(frames)]
    run(*train_words(folder, folder, "run", "--max-num-iterations", 2, *NO_VIEWER, *parser))
    return run_folder(folder, "run")


@pytest.fixture(scope="module")
def runs(cpu, open_scene, tmp_path_factory):
    """By their number of eval views."""
    return [cropped_run(open_scene, tmp_path_factory.mktemp("cropped"), views) for views in range(3)]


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
def test_frames_have_the_photos_size(runs, tmp_path, eval_views, words, count, falls_back):
    said, frames = frames_of(runs[eval_views], tmp_path, *words)
    assert frames.shape == (count, 26, 33, 3)
    assert ("uses the training cameras" in said) == falls_back


def test_the_nearest_photo_is_shown_beside_a_frame(runs, tmp_path):
    assert frames_of(runs[2], tmp_path, "spiral", "--render-nearest-camera", True)[1].shape == (2, 26, 66, 3)


def test_a_coordinator_without_photos_renders_from_its_stand_ins(cpu, object_scene, tmp_path):
    flags = ["--pipeline.client-folders", object_scene, "--pipeline.rounds", 2, "--pipeline.local-steps", 40]
    run(*federated_words(tmp_path, "a", *flags, *NO_VIEWER))
    frames = frames_of(tmp_path / "e/federated-nerf/a", tmp_path, "spiral", "--downscale-factor", 8)[1]
    # Only from outside is the object darker than the white around it.
    assert frames[:, 0, 0].mean() > frames[:, 12:20, 12:20].mean() + 40


def column(*values):
    return torch.tensor(values)[:, None]


def test_a_frame_is_centred_on_what_its_photo_was():
    pose = torch.tensor([[[0.0, 0, 1, 4], [1, 0, 0, 5], [0, 1, 0, 6]]])
    photo, middle = Cameras(pose, 100.0, 110.0, 20.0, 70.0, 120, 80), torch.tensor([[40.0, 60.0]])
    rays = [camera.generate_rays(0, coords=middle) for camera in (photo, centred(photo))]
    assert torch.allclose(rays[0].directions, rays[1].directions, atol=1e-6)
    assert torch.equal(rays[0].origins, rays[1].origins)
    turned = centred(photo).camera_to_worlds[0, :, :3]
    assert torch.allclose(turned.T @ turned, torch.eye(3), atol=1e-6) and turned.det() > 0


def test_mixed_photos_keep_their_zoom():
    # A panorama, then: plain, zoomed in, twice the size, and upright.
    widths, heights = column(400, 120, 120, 240, 80), column(200, 80, 80, 160, 120)
    focals = column(200.0, 100.0, 150.0, 200.0, 100.0)
    types = [CameraType.EQUIRECTANGULAR] + 4 * [CameraType.PERSPECTIVE]
    poses = torch.eye(4)[:3].repeat(5, 1, 1)
    frames = centred(Cameras(poses, focals, focals, widths / 2, heights / 2, widths, heights, camera_type=types))
    assert frames.fx[:, 0].tolist() == frames.fy[:, 0].tolist() == [100, 100, 150, 100, 100]
    assert (frames.cx == 60).all() and (frames.cy == 40).all()
    assert (frames.camera_type == CameraType.PERSPECTIVE.value).all()


def test_a_spiral_is_the_same_way_up_as_its_photo(object_scene):
    for frame in json.loads((object_scene / "transforms.json").read_text())["frames"]:
        pose = torch.tensor(frame["transform_matrix"])[None, :3]
        spiral = get_spiral_path(unrolled(Cameras(pose, 500.0, 500.0, 60.0, 40.0)), steps=5, radius=0.1)
        assert (spiral.camera_to_worlds - pose)[..., :3].abs().max() < 0.01
