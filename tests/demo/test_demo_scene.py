"""The generated scene: its files, its cameras and the geometry behind its pictures."""

import json

import numpy as np
import pytest
from PIL import Image

from hardmine_nerf.demo import scene
from hardmine_nerf.demo.raytracer import Box, Cone, Material, Sphere, Torus, World, column
from hardmine_nerf.demo.scene import write_scene

SMALL = {"size": 32, "train_views": 6, "test_views": 2}
GREY = Material(lambda points: column(0.5, 0.5, 0.5), gloss=0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    write_scene(folder, **SMALL)
    return folder


def read(folder, name="transforms"):
    return json.loads((folder / f"{name}.json").read_text())


def pixels(folder):
    return np.stack([np.asarray(Image.open(folder / frame["file_path"])) for frame in read(folder)["frames"]])


def test_both_layouts_describe_the_same_cameras(folder):
    train, val, test = (read(folder, f"transforms_{split}") for split in ("train", "val", "test"))
    together = read(folder)
    assert (len(train["frames"]), len(test["frames"])) == (6, 2)
    assert val == test
    assert together["frames"] == [{**f, "file_path": f["file_path"] + ".png"} for f in train["frames"] + test["frames"]]
    assert together["fl_x"] == together["fl_y"] == pytest.approx(16 / np.tan(train["camera_angle_x"] / 2))
    assert [together[key] for key in ("w", "h", "cx", "cy")] == [32, 32, 16, 16]


def test_nothing_is_cropped(folder):
    alpha = pixels(folder)[..., 3]
    assert set(np.unique(alpha)) == {0, 64, 128, 191, 255}
    assert not alpha[:, [0, -1]].any()
    assert not alpha[:, :, [0, -1]].any()


def test_a_ball_projects_where_the_cameras_say_with_straight_alpha(tmp_path, monkeypatch):
    centre = (0.5, -0.3, 0.4)
    glowing = Material(lambda points: column(9, 9, 9))
    world = World([Sphere(glowing, centre, (0.25, 0.25, 0.25))], sun=column(0, 0, 1), sky=np.abs)
    monkeypatch.setattr(scene, "_still_life", lambda: world)
    write_scene(tmp_path, **SMALL)
    meta = read(tmp_path)
    for frame, image in zip(meta["frames"], pixels(tmp_path), strict=True):
        x, y, z, _ = np.linalg.solve(frame["transform_matrix"], [*centre, 1])
        alpha = image[..., 3]
        found = [np.average(index + 0.5, weights=alpha) for index in np.indices(alpha.shape)]
        assert found == pytest.approx([meta["cy"] + meta["fl_y"] * y / z, meta["cx"] - meta["fl_x"] * x / z], abs=0.2)
        assert (image[alpha > 0, :3] == 255).all()


def test_same_arguments_give_same_pictures(folder, tmp_path):
    write_scene(tmp_path, **SMALL)
    assert np.array_equal(pixels(tmp_path), pixels(folder))


def test_backdrop_only_fills_the_background(folder, tmp_path):
    write_scene(tmp_path, backdrop=True, **SMALL)
    opaque, cut_out = pixels(tmp_path), pixels(folder)
    assert opaque.shape == (8, 32, 32, 3)
    assert np.array_equal(opaque[cut_out[..., 3] == 255], cut_out[cut_out[..., 3] == 255, :3])
    assert opaque[cut_out[..., 3] == 0].std(axis=0).min() > 10


@pytest.mark.parametrize(
    ("kind", "size"),
    [(Sphere, (0.5, 0.5, 0.5)), (Box, (0.5, 0.5, 0.1)), (Cone, (0.5, 0.1, 0.3)), (Torus, (0.3, 0.1, 0))],
)
def test_every_shape_casts_a_shadow(kind, size):
    floor = Box(GREY, (0, 0, -1), (5, 5, 1))
    world = World([floor, kind(GREY, (0, 0, 2), size)], sun=column(0, 0, 1), sky=np.abs)
    colour, hit = world.trace(np.hstack([column(0.3, 0, 1), column(0.7, 0, 1)]), np.tile(column(0, 0, -1), 2))
    assert hit.all()
    assert (colour[:, 0] < 0.6 * colour[:, 1]).all()


@pytest.mark.parametrize("name", SMALL)
def test_bad_counts_are_named(tmp_path, name):
    with pytest.raises(ValueError, match=f"{name} must be at least 1, not 0"):
        write_scene(tmp_path, **{name: 0})
