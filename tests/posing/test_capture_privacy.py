"""A capture may be passed on, so its folder holds nothing that the photos hid, and nothing about where they were."""

import json
import subprocess

import imageio_ffmpeg
import numpy as np
import pillow_heif
import pytest
from footage import saved
from PIL import ExifTags, Image, PngImagePlugin

from hardmine_nerf.captures.exposure import log_exposure
from hardmine_nerf.posing import job

SECRET = "12 Elm Street"


def erased(hidden):
    """Grey, with a square of that level which is transparent."""
    pixels = np.full((64, 64, 4), (100, 100, 100, 255), np.uint8)
    pixels[16:48, 16:48] = (hidden, hidden, hidden, 0)
    return Image.fromarray(pixels)


def assert_erased(path):
    pixels = np.asarray(Image.open(path))
    side = len(pixels)
    assert pixels.shape[2] == 4 and not pixels[3 * side // 8 : 5 * side // 8, 3 * side // 8 : 5 * side // 8].any()
    assert np.abs(pixels[2, 2].astype(int) - (100, 100, 100, 255)).max() <= 3
    assert (pixels[..., :3] * (pixels[..., 3:] / 255)).max() < 135  # Nor has it bled over the edge.


@pytest.mark.parametrize("side", [64, 40])
@pytest.mark.parametrize(
    ("ending", "convert", "options"),
    [
        ("png", lambda image: image, {}),
        ("png", lambda image: image.convert("LA"), {}),
        ("png", lambda image: image.convert("RGB"), {"transparency": (250, 250, 250)}),
        ("png", lambda image: image.convert("L").convert("P"), {"transparency": 250}),
        ("png", lambda image: Image.fromarray(np.asarray(image)[..., 0] * np.uint16(257)), {"transparency": 250 * 257}),
        ("webp", lambda image: image, {"lossless": True, "exact": True}),
        ("tif", lambda image: image, {}),
    ],
)
def test_alpha_is_kept_and_what_it_hides_is_gone(tmp_path, ending, convert, options, side):
    Image.new("RGB", (64, 64), "grey").save(tmp_path / "0.jpg")
    convert(erased(250)).save(tmp_path / f"1.{ending}", **options)
    opaque, cut_out = saved(tmp_path, out=tmp_path / "out", side=side)
    assert_erased(tmp_path / "out" / cut_out.name)
    assert Image.open(tmp_path / "out" / opaque.name).mode == "RGBA" and len(list(tmp_path.glob("out/*"))) == 2


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mov", "png"),
        ("a.mov", "prores_ks -pix_fmt yuva444p10le"),
        ("a.webm", "libvpx-vp9 -lossless 1 -pix_fmt yuva420p"),
    ],
)
def test_a_videos_alpha_is_kept_too(tmp_path, name, codec):
    for number in range(3):
        erased(250).save(tmp_path / f"{number}.png")
    words = f"-v error -i %d.png -c:v {codec} {name}".split()
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), *words], cwd=tmp_path, check=True)
    assert_erased(tmp_path / "out" / saved(tmp_path, out=tmp_path / "out", side=48)[-1].name)


@pytest.mark.parametrize("transparent", [False, True])
def test_no_comment_position_or_path_is_written_even_when_stopped_halfway(tmp_path, monkeypatch, transparent):
    pillow_heif.register_heif_opener()
    (source := tmp_path / SECRET).mkdir()
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[ExifTags.Base.ImageDescription] = SECRET
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (30.0, 0.0, 0.0), 3: "E", 4: (98.0, 0.0, 0.0)}
    tags = ExifTags.Base
    exif[ExifTags.IFD.Exif] = {tags.UserComment: SECRET, tags.ExposureTime: 1, tags.ISOSpeedRatings: 1, tags.FNumber: 1}
    text.add_text("comment", SECRET)
    notes = {"exif": exif.tobytes(), "comment": SECRET, "xmp": SECRET.encode(), "pnginfo": text}
    for ending in ("jpg", "webp", "heic"):
        erased(0).convert("RGB").save(source / f"a.{ending}", **notes)
    erased(0).convert("RGBA" if transparent else "RGB").save(source / "a.png", icc_profile=SECRET.encode(), **notes)

    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(job, "find_model", stop)
    with pytest.raises(KeyboardInterrupt):
        job.Job([source], tmp_path / "out", None, 64).run()
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert len(files) == 5
    for path in files:
        assert SECRET.encode() not in path.read_bytes()
        if path.suffix == ".json":
            numbers = []
            json.loads(path.read_bytes(), parse_float=numbers.append)
            assert numbers == []
        else:
            with Image.open(path) as image:
                assert ExifTags.IFD.GPSInfo not in image.getexif() and "icc_profile" not in image.info
            assert log_exposure(path) == 0


def test_a_videos_frames_have_no_comment(shot, tmp_path):
    notes = ["-metadata", f"comment={SECRET}", "-metadata", "location=+30.0000+098.0000/"]
    words = ["-v", "error", "-i", shot[0] / "%d.png", "-frames:v", "3", *notes, tmp_path / "a.mp4"]
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), *words], check=True)
    frame = tmp_path / "out" / saved(tmp_path / "a.mp4", out=tmp_path / "out", side=64)[0].name
    assert not {"comment", "exif", "xmp"} & Image.open(frame).info.keys()
