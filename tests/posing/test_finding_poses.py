"""Whatever lens filmed the generated room, its poses are right. Footage that holds none is refused with its cause."""

import json

import numpy as np
import pytest
from filmed_room import fisheye, photo, pinhole, scattered_photos, sphere, walk
from PIL import ExifTags, Image, ImageDraw
from scipy.spatial import procrustes

from hardmine_nerf.captures.reader import read_capture
from hardmine_nerf.posing.job import Job
from hardmine_nerf.settings import InputError

SIZE, WALK, SPOT = (320, 240), walk(16, 100), np.array([1.5, 1.2, 0.2])
slow = pytest.mark.slow


def capture(tmp_path, photos, lens="auto", **options):
    (tmp_path / "photos").mkdir()
    for number, each in enumerate(photos):
        each.save(tmp_path / f"photos/{number}.jpg", quality=92, **options)
    Job([tmp_path / "photos"], tmp_path / "out", None, 1600, lens=lens).run()
    return json.loads((tmp_path / "out/transforms.json").read_text())


def error(meta, truth):
    """The root mean square, as a share of the cameras' spread."""
    found = {int(frame["original_name"][:-4]): np.array(frame["transform_matrix"])[:3, 3] for frame in meta["frames"]}
    return np.sqrt(procrustes(np.array(truth)[list(found)], list(found.values()))[2])


def focals(meta):
    return [frame["fl_x"] for frame in meta["frames"]]


def pan(rays, count=16, degrees=110):
    return [photo(rays, SPOT, SPOT - (np.cos(a), np.sin(a), 0)) for a in np.radians(np.linspace(0, degrees, count))]


@pytest.mark.parametrize(
    ("rays", "model", "focal"),
    [
        (fisheye(85, SIZE), "OPENCV_FISHEYE", 85),
        pytest.param(sphere(640), "EQUIRECTANGULAR", 320, marks=slow),
        pytest.param(pinhole(190, SIZE, barrel=0.15), "OPENCV", 190, marks=slow),
        pytest.param(pinhole(300, (480, 240)), "OPENCV", 300, marks=slow),
    ],
    ids=["fisheye", "360", "wide", "two-to-one"],
)
def test_the_lens_is_found_and_its_rays_are_read_back(tmp_path, rays, model, focal):
    meta = capture(tmp_path, (photo(rays, each) for each in WALK[::2]))
    assert meta["camera_model"] == model and focals(meta) == pytest.approx([focal] * 8, rel=0.02)
    assert error(meta, WALK[::2]) < 0.01
    circle = pytest.approx(85 * np.radians(88), rel=0.03) if "FISHEYE" in model else None
    assert meta.get("fisheye_crop_radius") == circle
    (found,), true = read_capture(tmp_path / "out").frames[0].camera.directions(np.array([[80.5, 50.5]])), rays[50, 80]
    assert found / np.linalg.norm(found) == pytest.approx(true * (1, -1, -1) / np.linalg.norm(true), abs=0.01)


@slow
@pytest.mark.parametrize("lengths", [np.geomspace(220, 400, 16), np.repeat([170, 400], 8), np.geomspace(250, 270, 16)])
def test_a_zoom_is_followed(tmp_path, capsys, lengths):
    meta = capture(tmp_path, (photo(pinhole(focal, SIZE), each) for focal, each in zip(lengths, WALK, strict=True)))
    assert focals(meta) == pytest.approx(lengths, rel=0.02) and error(meta, WALK) < 0.01
    assert "Found a zoom" in capsys.readouterr().out


@slow
@pytest.mark.parametrize("millimetres", [10, 135])
def test_a_wrong_focal_length_in_exif_is_overruled(tmp_path, millimetres):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: millimetres}
    meta = capture(tmp_path, (photo(pinhole(250, SIZE), each) for each in WALK), exif=exif)
    assert focals(meta) == pytest.approx([250] * 16, rel=0.02) and error(meta, WALK) < 0.01


@slow
def test_two_kinds_of_lens_make_one_scene(tmp_path):
    lenses = pinhole(250, SIZE), sphere(640)
    meta = capture(tmp_path, (photo(lenses[number % 2], each) for number, each in enumerate(WALK)))
    models = [frame.camera.model for frame in read_capture(tmp_path / "out").frames]
    assert models == ["OPENCV", "EQUIRECTANGULAR"] * 8 and error(meta, WALK) < 0.01


@slow
def test_a_date_stamp_is_not_taken_for_a_fixed_camera(tmp_path):
    photos = [photo(pinhole(250, SIZE), each) for each in WALK]
    for each in photos:
        ImageDraw.Draw(each).text((8, 210), "2024-05-17 12:34 CAM 1", font_size=22, stroke_width=2, stroke_fill="black")
    meta = capture(tmp_path, photos)
    assert len(meta["frames"]) == 16 and error(meta, WALK) < 0.01


@slow
def test_shuffled_photos_are_placed(tmp_path):
    photos, truth = zip(*scattered_photos(100, SIZE), strict=True)
    meta = capture(tmp_path, photos)
    assert len(meta["frames"]) >= 95 and error(meta, truth) < 0.01


@pytest.mark.parametrize(
    ("film", "cause"),
    [
        (lambda: pan(pinhole(200, (240, 180)), 6, 50), "only turns on the spot"),
        (lambda: [photo(pinhole(200, (240, 180)), WALK[0], spin=n / 8) for n in range(6)], "as on a turntable"),
        pytest.param(lambda: pan(fisheye(130, SIZE)), "only turns on the spot", marks=slow),
        pytest.param(lambda: pan(sphere(640)), "only turns on the spot", marks=slow),
        pytest.param(lambda: [photo(pinhole(250, SIZE), WALK[0])] * 5, "the camera doesn't move", marks=slow),
    ],
    ids=["pan", "turntable", "fisheye-pan", "360-pan", "still"],
)
def test_footage_without_depth_is_refused_with_its_cause(tmp_path, film, cause):
    with pytest.raises(InputError, match=cause):
        capture(tmp_path, film())
    assert not (tmp_path / "out").exists()


@slow
def test_a_wrong_lens_flag_is_named(tmp_path):
    with pytest.raises(InputError, match="--lens ordinary"):
        capture(tmp_path, (photo(sphere(640), each) for each in WALK), "ordinary")
