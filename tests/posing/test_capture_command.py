"""`hardmine-nerf capture`, on videos and photos as phones save them."""

import json
import os
import signal

import numpy as np
import pillow_heif
import pytest
from commands import NO_VIEWER, Command, refusal, run, train_words
from footage import HEVC, ffmpeg, saved
from PIL import ExifTags, Image
from room_video import FOCAL

from hardmine_nerf.geometry.poses import fit_similarity
from hardmine_nerf.posing import pairs
from hardmine_nerf.posing.shot import Shot


def poses_in(folder):
    frames = json.loads((folder / "transforms.json").read_text())["frames"]
    return frames, np.array([frame["transform_matrix"][:3] for frame in frames])


def test_a_video_is_placed_across_an_interruption_and_trains_with_any_parser(cpu, shot, tmp_path):
    video, folder = tmp_path / "my: clip 100%.MOV", tmp_path / "a 100%d"
    ffmpeg("-i", shot[0] / "%d.png", *HEVC, "-pix_fmt", "yuv420p", video)
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    words = ["hardmine-nerf", "capture", video, "--output-dir", folder]
    with Command(*words) as first:
        first.wait_until(lambda: list(folder.rglob("database.db")))
        os.kill(first.process.pid, signal.SIGINT)
        assert first.finish() == 130 and "Traceback" not in first.output
    said = run(*words)
    assert "Going on from the last try" in said and "12 of the 12 frames could be placed" in said
    assert sorted(os.listdir(folder)) == ["colmap", "images", "notes.txt", "sparse_pc.ply", "transforms.json"]
    frames, poses = poses_in(folder)
    assert fit_similarity(poses, shot[1]).rotation[2, 2] > 0.995 and frames[0]["fl_x"] == pytest.approx(FOCAL, rel=0.05)
    for name, parser in (("ours", []), ("stock", ["nerfstudio-data", "--load-3D-points", True])):
        said = run(*train_words(folder, tmp_path, name, "--max-num-iterations", 2, *NO_VIEWER, *parser))
        assert "Warning:" not in said.replace("FutureWarning:", "") and (parser or "with tracks" in said)
    assert "already holds images, colmap" in refusal(*words)


def test_mixed_photos_are_placed_and_the_others_named(shot, tmp_path):
    pillow_heif.register_heif_opener()
    (source := tmp_path / "photos/day 2").mkdir(parents=True)
    for number in range(12):
        photo, exif = Image.open(shot[0] / f"{number}.png"), Image.Exif()
        if number % 3 == 0:
            exif[ExifTags.Base.Orientation], photo = 6, photo.rotate(90, expand=True)
        photo = photo.resize((400, 300)) if number % 3 == 1 else photo
        photo.save(source / f"IMG_{number}.{'HEIC' if number % 3 == 2 else 'JPG'}", exif=exif, quality=92)
    Image.new("RGB", (320, 240), "grey").save(source / "IMG_20.png")
    for name in ("IMG_21.jpg", "._IMG_0.JPG", "Thumbs.db"):
        (source / name).write_text("no photo")
    said = run("hardmine-nerf", "capture", source.parent, "--output-dir", tmp_path / "out")
    assert "12 of the 13 photos" in said and "Left out: day 2/IMG_20.png" in said
    assert "IMG_21.jpg is left out" in said and "._IMG" not in said
    frames, poses = poses_in(tmp_path / "out")
    assert fit_similarity(poses, shot[1]) is not None and len(os.listdir(tmp_path / "out/images")) == 12
    assert [(frame["w"], frame["h"]) for frame in frames[:3]] == [(320, 240), (400, 300), (320, 240)]


def test_a_survey_is_matched_by_gps_which_its_copies_leave_out(tmp_path):
    for number in range(30):
        exif = Image.Exif()
        exif[ExifTags.IFD.GPSInfo] = {1: "S", 2: (30.0, 0.0, float(number)), 3: "W", 4: (98.0, 0.0, 0.0)}
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.ExposureTime: 0.01}
        Image.new("RGB", (8, 8)).save(tmp_path / f"{number}.jpg", exif=exif)
    shots = saved(tmp_path, out=tmp_path / "out")
    suggested = pairs.suggested_pairs(shots)
    assert max(other - one for one, other in suggested) == 8
    assert pairs.suggested_pairs([*shots, Shot("a", "a")]) == [*suggested, (29, 30)]
    exif = Image.open(tmp_path / "out" / shots[0].name).getexif()
    assert (
        not exif.get_ifd(ExifTags.IFD.GPSInfo) and exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ExposureTime] == 0.01
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("gone.mp4", "gone.mp4 does not exist"),
        ("notes.mp4", "notes.mp4 can't be read as a video"),
        ("blank/0.png", "has 1 photos that can be read"),
        ("blank", "Only 0 of the 4 photos could be placed. Left out: 0.png, 1.png, 2.png, 3.png (too plain"),
    ],
)
def test_what_cannot_be_placed_is_explained_and_leaves_nothing(tmp_path, source, message):
    (tmp_path / "notes.mp4").write_text("no video")
    (tmp_path / "blank").mkdir()
    for number in range(4):
        Image.new("RGB", (64, 64), "grey").save(tmp_path / f"blank/{number}.png")
    assert message in refusal("hardmine-nerf", "capture", source, "--output-dir", "out", cwd=tmp_path)
    assert not (tmp_path / "out").exists()
