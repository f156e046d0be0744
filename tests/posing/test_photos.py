"""Photos in any form give the images that clean ones would, and what is no photo is named."""

import struct
import zipfile

import numpy as np
import pillow_heif
import pytest
import tifffile
from footage import saved
from PIL import ExifTags, Image, ImageCms
from PIL.TiffImagePlugin import IFDRational

from hardmine_nerf.posing.sources import archives
from hardmine_nerf.settings import InputError

TAGS = ExifTags.Base
ORANGE, ORANGE_IN_P3 = (230, 100, 30), (214, 108, 52)


def display_p3():
    """sRGB's profile, with P3's primaries as they are under D50."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    columns = {b"r": (0.5151, 0.2412, -0.001), b"g": (0.292, 0.6922, 0.0419), b"b": (0.1571, 0.0666, 0.7841)}
    for letter, column in columns.items():
        (start,) = struct.unpack_from(">I", profile, profile.index(letter + b"XYZ") + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(each * 65536) for each in column))
    return bytes(profile)


def write_dng(path, image):
    identity = [each for value in np.eye(3, dtype=int).ravel() for each in (int(value), 1)]
    tags = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50706, "B", 4, (1, 4, 0, 0))]
    tags += [(50717, "I", 1, 65535), (50721, "2i", 9, identity), (50728, "2I", 3, (1,) * 6), (271, "s", 0, "Maker")]
    mosaic = np.uint16(65535 * (np.asarray(image.convert("L")) / 255) ** 2.2)
    tifffile.imwrite(path, mosaic, photometric=32803, extratags=tags, metadata=None)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.jpg", {"icc_profile": display_p3()}),
        ("a.heic", {"icc_profile": display_p3()}),
        ("a.heic", {"color_primaries": 12, "transfer_characteristics": 13}),
    ],
)
def test_display_p3_becomes_srgb(tmp_path, name, options):
    pillow_heif.register_heif_opener()
    Image.new("RGB", (64, 64), ORANGE_IN_P3).save(tmp_path / name, quality=95, **options)
    (shot,) = saved(tmp_path / name, out=tmp_path / "out")
    copy = Image.open(tmp_path / "out" / shot.name)
    assert copy.getpixel((9, 9)) == pytest.approx(ORANGE, abs=4) and "icc_profile" not in copy.info


@pytest.mark.parametrize(
    ("tags", "focal"),
    [
        ({TAGS.FocalLengthIn35mmFilm: 26}, 48.1),
        ({TAGS.FocalLength: 5, TAGS.FocalPlaneXResolution: 254, TAGS.ExifImageWidth: 128}, 50),
        ({TAGS.FocalLength: IFDRational(0, 0), TAGS.FocalPlaneXResolution: 254}, None),
        ({TAGS.FocalLength: IFDRational(0, 1), TAGS.FocalLengthIn35mmFilm: 0}, None),
        ({TAGS.FocalLengthIn35mmFilm: 65535}, None),
    ],
)
def test_only_a_sane_focal_length_is_a_hint_or_reaches_the_copy(tmp_path, tags, focal):
    (exif := Image.Exif())[ExifTags.IFD.Exif] = tags
    Image.new("RGB", (64, 48)).save(tmp_path / "a.jpg", exif=exif)
    (shot,) = saved(tmp_path, out=tmp_path / "out")
    assert shot.focal == (focal and pytest.approx(focal, abs=0.1))
    assert bool(Image.open(tmp_path / "out" / shot.name).getexif().get_ifd(ExifTags.IFD.Exif)) == bool(focal)


def test_a_photo_sphere_says_so_and_a_sweep_does_not(tmp_path):
    for name, width in (("a.jpg", 64), ("b.jpg", 160)):
        Image.new("RGB", (width, 32)).save(tmp_path / name, xmp=b'<x GPano:ProjectionType="equirectangular"/>')
    assert [shot.is_spherical for shot in saved(tmp_path, out=tmp_path / "out")] == [True, False]


def test_raw_files_are_developed_unless_the_camera_has_done_it(shot, tmp_path, capsys):
    photo = Image.open(shot[0] / "0.png")
    for name in ("a.DNG", "b.dng"):
        write_dng(tmp_path / name, photo)
    photo.save(tmp_path / "b.JPG")
    (tmp_path / "c.CR2").write_text("no photo")
    shots, said = saved(tmp_path, out=tmp_path / "out"), capsys.readouterr().out
    assert [each.origin for each in shots] == ["a.DNG", "b.JPG"] and "photos: b.dng" in said and "c.CR2 is left" in said
    raw, jpeg = (Image.open(tmp_path / "out" / each.name) for each in shots)
    assert np.corrcoef([np.ravel(each.convert("L").reduce(4)) for each in (raw, jpeg)])[0, 1] > 0.98
    assert raw.getexif()[TAGS.Make] == "Maker"


def test_maps_are_not_taken_for_photos_nor_photos_of_a_mask_for_maps(tmp_path, capsys):
    photos = {"images/0.jpg": "RGB", "images/1.png": "RGB", "images/old.png": "L", "mask/carved.jpg": "RGB"}
    maps = {"depth/7.png": "I;16", "lidar/8.png": "I;16", "confidence/9.png": "L", "images/0.jpg.png": "L"}
    for name, mode in {**photos, **maps, "images/1_depth.jpg": "RGB", "normals/0.png": "RGB"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new(mode, (16, 16)).save(tmp_path / name)
    assert [each.origin for each in saved(tmp_path, out=tmp_path / "out")] == list(photos)
    assert "mask maps: confidence/9.png, depth/7.png" in capsys.readouterr().out


def test_a_zip_is_read_safely(shot, tmp_path, capsys, monkeypatch):
    (scratch := tmp_path / "deep/scratch").mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    with zipfile.ZipFile(file := tmp_path / "a.zip", "w") as archive:
        for name in ("day\\0.png", "../../../1.png", "__MACOSX/day/._0.png"):
            archive.writestr(name, (shot[0] / "0.png").read_bytes())
        archive.writestr("2.jpg", "no photo")
    assert [each.origin for each in saved(file, out=tmp_path / "out")] == ["1.png", "day/0.png"]
    assert f"{file / '2.jpg'} is left out" in capsys.readouterr().out and list(tmp_path.glob("deep/**/*")) == [scratch]
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match=r"a\.zip unpacks to 3 files"):
        saved(file, out=tmp_path / "large")
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(InputError, match=r"a\.zip is truncated"):
        saved(file, out=tmp_path / "cut")
