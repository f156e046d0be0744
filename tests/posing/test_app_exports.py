"""Each app's export, written by that app's conventions from known poses, gives those poses back."""

import json
import os
import shutil

import numpy as np
import OpenEXR
import pytest
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

from hardmine_nerf.captures.depth_files import depth_files
from hardmine_nerf.captures.reader import read_capture
from hardmine_nerf.captures.record import poses_of
from hardmine_nerf.geometry.poses import fit_similarity
from hardmine_nerf.posing.job import Job
from hardmine_nerf.posing.sources.app_capture import convert_capture
from hardmine_nerf.posing.sources.listing import list_sources
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.data.app_converters import convert_export

WIDTH, HEIGHT, FOCAL, COUNT, LOST = 160, 120, 150, 6, 2
ON_A_MAP, TO_OPENCV = np.array([612_345, 3_312_345, 200]), (1, -1, -1, 1)
POSES = np.dstack([Rotation.random(COUNT, 0).as_matrix(), np.random.default_rng(0).normal(size=(COUNT, 3))])
WRITTEN = np.where(np.arange(COUNT)[:, None, None] == LOST, POSES * (1, 1, 1, np.nan), POSES)


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(contents, Image.Image):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation], exif[ExifTags.IFD.GPSInfo] = 6, {1: "N", 2: (30.0, 0.0, 0.0)}
        contents.save(path, exif=exif)
    else:
        path.write_text(contents if isinstance(contents, str) else json.dumps(contents))


def write_photos(folder):
    for number in range(COUNT):
        write(folder / f"{number}.jpg", Image.new("RGB", (WIDTH, HEIGHT), "teal"))


def polycam(root):
    write_photos(root / "keyframes/corrected_images")
    for number, pose in enumerate(WRITTEN[:, [1, 2, 0]]):
        camera = {"fx": FOCAL, "fy": FOCAL, "cx": WIDTH / 2, "cy": HEIGHT / 2, "width": WIDTH, "height": HEIGHT}
        camera |= {f"t_{row}{column}": value for (row, column), value in np.ndenumerate(pose)}
        write(root / f"keyframes/corrected_cameras/{number}.json", camera)
        write(root / f"keyframes/depth/{number}.png", Image.new("I;16", (32, 24), 1500))
        write(root / f"keyframes/confidence/{number}.png", Image.fromarray(np.uint8(np.mgrid[:24, :32][0] > 8)))


def record3d(root):
    write_photos(root / "rgb")
    poses = [[*Rotation.from_matrix(each[:, :3]).as_quat(), *each[:, 3]] for each in WRITTEN[:, [1, 2, 0]]]
    write(root / "metadata.json", {"poses": poses, "K": [FOCAL, 0, 0, 0, FOCAL, 0, 80, 60, 1], "w": WIDTH, "h": HEIGHT})
    (root / "depth").mkdir()
    depth = np.float16(1.5 * (np.mgrid[:24, :32][0] > 8))
    for number in range(COUNT):
        OpenEXR.File({}, {"R": depth, "G": 0 * depth, "B": 0 * depth}).write(str(root / f"depth/{number}.exr"))


def metashape(root):
    write_photos(root / "photos")
    matrices = (" ".join(map(str, [*(pose * TO_OPENCV).ravel(), 0, 0, 0, 1])) for pose in WRITTEN)
    cameras = "".join(
        f'<camera label="{number}" sensor_id="0" component_id="0"><transform>{matrix}</transform></camera>'
        for number, matrix in enumerate(matrices)
    )
    size = f'<resolution width="{WIDTH}" height="{HEIGHT}"/>'
    sensor = f'<sensor id="0" type="frame">{size}<calibration>{size}<f>{FOCAL}</f></calibration></sensor>'
    place = f"<transform><translation>{' '.join(map(str, ON_A_MAP))}</translation></transform>"
    chunk = f'<sensors>{sensor}</sensors><components><component id="0">{place}</component></components>'
    write(root / "cameras.xml", f"<document><chunk>{chunk}<cameras>{cameras}</cameras></chunk></document>")


def realitycapture(root):
    write_photos(root)
    rows = ["#name,x,y,alt,yaw,pitch,roll,f_35mm,px_norm,py_norm,k1,k2,k3,k4,t1,t2"]
    for number, pose in enumerate(WRITTEN):
        angles = Rotation.from_matrix(pose[:, :3]).as_euler("ZXY", degrees=True) * (-1, 1, 1)
        rows.append(",".join(map(str, [f"{number}.jpg", *pose[:, 3], *angles, FOCAL * 36 / WIDTH, *[0] * 8])))
    write(root / "cameras.csv", "\r\n".join(rows))


def opendronemap(root, whole=True):
    write_photos(root / "images")
    camera = {"projection_type": "perspective", "width": WIDTH, "height": HEIGHT, "focal": FOCAL / WIDTH, "k1": 0}
    write(root / "cameras.json", {"a": camera})
    shots, features = {}, []
    for number, pose in enumerate(WRITTEN * TO_OPENCV):
        rotation, name = Rotation.from_matrix(pose[:, :3].T), f"{number}.jpg"
        shots[name] = {"rotation": list(rotation.as_rotvec()), "translation": list(-rotation.apply(pose[:, 3]))}
        features.append({"properties": {**shots[name], "filename": name, "translation": list(pose[:, 3] + ON_A_MAP)}})
    write(root / "odm_report/shots.geojson", {"features": features})
    if whole:
        points = {"0": {"coordinates": [1, 2, 3], "color": [9, 9, 9]}}
        write(root / "opensfm/reconstruction.json", [{"shots": shots, "points": points}])


def opendronemaps_report(root):
    opendronemap(root, whole=False)


@pytest.mark.parametrize("app", [polycam, record3d, metashape, realitycapture, opendronemap, opendronemaps_report])
def test_an_export_is_converted_and_tells_no_place(tmp_path, capsys, app):
    app(source := tmp_path / "export/scan")
    with pytest.raises(InputError, match=r"is an export of .*hardmine-nerf capture .*ns-process-data"):
        read_capture(source)
    if app is polycam:
        source = tmp_path / shutil.make_archive(tmp_path / "export", "zip", source.parent)
    Job([source], out := tmp_path / "out", None, 80, convert=convert_export).run()
    assert f"{LOST}.jpg is left out, as its pose or camera is not a number" in capsys.readouterr().out
    capture = read_capture(out)
    poses, camera = poses_of(capture.frames), capture.frames[0].camera
    moved = fit_similarity(np.delete(POSES, LOST, 0), poses)
    assert moved.scale == pytest.approx(1) and np.abs(poses).max() < 10 and not capture.warnings
    assert app is metashape or (capture.orientation == "none" and moved.rotation[2, 2] == pytest.approx(1))
    assert camera.fx / camera.width == pytest.approx(FOCAL / (WIDTH - 30 * (app is polycam)))
    assert (camera.cx, camera.cy) == pytest.approx(np.divide(camera.size, 2))
    assert len(os.listdir(out / "images")) == COUNT - 1 and tmp_path.name not in (out / "transforms.json").read_text()
    with Image.open(capture.frames[0].image) as image:
        assert image.size == camera.size and ExifTags.IFD.GPSInfo not in image.getexif()
    assert (capture.points is not None) == (app is opendronemap)
    if app in (polycam, record3d):
        depth = depth_files(capture, capture.frames, 1)[0].read()
        assert depth[0, 0] == 0 and depth[-1, -1] == pytest.approx(1.5)


def test_a_converted_capture_replaces_all_of_an_earlier_one(tmp_path):
    realitycapture(tmp_path / "export")
    write(tmp_path / "out/colmap/sparse/0/images.txt", "another scene's")
    job = Job([tmp_path / "export/cameras.csv"], tmp_path / "out", None, 80, convert=convert_export)
    with pytest.raises(InputError, match="already holds colmap"):
        job.run()
    job._replace(overwrite=True).run()
    assert sorted(os.listdir(tmp_path / "out")) == ["images", "transforms.json"]


def test_poses_that_cannot_be_read_are_left_to_be_found_again(tmp_path, capsys):
    metashape(source := tmp_path / "export")
    write(source / "cameras.xml", (source / "cameras.xml").read_text()[:-99])
    assert not convert_capture(list_sources([source]), tmp_path, convert_export, None, 80)
    assert "cameras.xml are not used" in capsys.readouterr().out and os.listdir(tmp_path / "images") == []
