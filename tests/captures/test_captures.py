"""Captures as people save them: read alike, or refused with the file and the cause."""

import unicodedata

import numpy as np
import pytest
import torch
from layouts import each_frame, edit, load, same_tables
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from PIL import ExifTags, Image

from hardmine_nerf.captures.exposure import log_exposure
from hardmine_nerf.captures.images import is_rescale, read_image, read_mask
from hardmine_nerf.geometry.pixel_table import Photo, build_pixel_table
from hardmine_nerf.geometry.space import fit_space
from hardmine_nerf.ops.reference.pixels import pixel_rays
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio import datamanager
from hardmine_nerf.studio.data.dataset import CaptureDataset
from hardmine_nerf.studio.eval.lpips import LazyLpips
from hardmine_nerf.studio.eval.metrics import image_scores

GREYS = np.arange(240, dtype=np.uint8).reshape(12, 20)


def first_image(capture):
    return load(capture).train_dataset.image_filenames[0]


def add_masks(capture, mask, name="mask.png"):
    Image.fromarray(mask).save(capture / name)
    edit(capture, each_frame(lambda frame: frame.update(mask_path=name)))


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "I;16", "CMYK", "F"])
def test_every_kind_of_image_gives_the_same_pixels(tmp_path, mode):
    path = tmp_path / ("image.tif" if mode in ("CMYK", "F") else "image.png")
    special = {"I;16": GREYS.astype(np.uint16) * 257, "F": GREYS / np.float32(255), "P": 255 - GREYS}
    image = Image.fromarray(special[mode]) if mode in special else Image.fromarray(GREYS).convert(mode)
    if mode == "P":
        image.putpalette(np.arange(255, -1, -1).repeat(3).tolist())
    image.save(path)
    assert (read_image(path, (20, 12), (20, 12)) == np.dstack([GREYS] * 3 + [np.full_like(GREYS, 255)])).all()


def test_an_orientation_tag_counts_only_where_the_size_demands_it(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(GREYS).save(tmp_path / "a.png", exif=exif)
    assert (read_image(tmp_path / "a.png", (20, 12), (20, 12))[..., 0] == GREYS).all()
    assert (read_image(tmp_path / "a.png", (12, 20), (12, 20))[..., 0] == np.rot90(GREYS, -1)).all()


@pytest.mark.parametrize("form", ["L.png", "RGB.png", "1.png", "RGB.jpg", "double.png", "ones.png", "alpha.png"])
def test_every_kind_of_mask_gives_the_same_pixels(tmp_path, form):
    mask = np.zeros((24, 32), np.uint8)
    mask[5:19, 3:22] = 255
    kind = form.partition(".")[0]
    special = {"double": mask.repeat(2, 0).repeat(2, 1), "ones": mask // 255, "alpha": np.dstack([mask | 255, mask])}
    (Image.fromarray(special[kind]) if kind in special else Image.fromarray(mask).convert(kind)).save(tmp_path / form)
    assert (read_mask(tmp_path / form, (32, 24), (32, 24)) == (mask > 0)).all()


@pytest.mark.parametrize(
    ("size", "fits"),
    [
        ((390, 260), True),
        ((389, 259), True),
        ((1559, 1039), True),
        ((6236, 4156), True),
        ((390, 250), False),
        ((2078, 3118), False),
    ],
)
def test_which_sizes_are_rescales(size, fits):
    assert is_rescale(size, (3118, 2078)) == fits


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (each_frame(lambda frame: frame.update(file_path=frame["file_path"].replace("/", "\\"))), "utf-8"),
        (each_frame(lambda frame: frame.update(file_path=frame["file_path"].upper())), "utf-8"),
        (each_frame(lambda frame: frame["transform_matrix"].pop()), "utf-8"),
        (lambda meta: meta.update(w="40", h=40.0), "utf-8"),
        (lambda meta: None, "utf-8-sig"),
        (lambda meta: None, "utf-16"),
        (lambda meta: meta.update(note="café"), "cp1252"),
    ],
)
def test_a_transforms_file_from_elsewhere_reads_the_same_and_is_left_alone(capture, change, encoding):
    clean = load(capture)
    edit(capture, change, encoding)
    written = (capture / "transforms.json").read_bytes()
    manager = load(capture)
    assert same_tables(manager.pixel_table, clean.pixel_table)
    assert manager.eval_dataset.image_filenames == clean.eval_dataset.image_filenames
    assert (capture / "transforms.json").read_bytes() == written


def test_spaces_and_accents_in_paths(capture):
    clean = load(capture).pixel_table
    (capture / "train").rename(capture / unicodedata.normalize("NFD", "vue d'été"))
    edit(capture, each_frame(lambda frame: frame.update(file_path=frame["file_path"].replace("train", "vue d'été"))))
    assert same_tables(load(capture.rename(capture.with_name("ma scène"))).pixel_table, clean)


def test_a_stated_size_that_is_a_rescale_gives_the_same_rays(capture):
    clean = load(capture).pixel_table
    edit(capture, lambda meta: meta.update({key: meta[key] * 4 for key in ("w", "h", "fl_x", "fl_y", "cx", "cy")}))
    assert same_tables(load(capture).pixel_table, clean)


def test_rgb_mixed_with_rgba_and_with_another_size(capture):
    path, clean = first_image(capture), load(capture).pixel_table
    Image.open(path).convert("RGBA").save(path)
    assert same_tables(load(capture).pixel_table, clean)
    Image.open(path).resize((80, 80)).save(path)
    cameras = load(capture).train_dataset.cameras
    assert cameras.width[:2, 0].tolist() == [80, 40] and cameras.fx[0] == 2 * cameras.fx[1]


def test_only_a_field_of_view_is_enough(capture):
    focal = float(load(capture).train_dataset.cameras.fx[0])
    edit(
        capture,
        lambda meta: [meta.update(camera_angle_x=2 * np.arctan(20 / focal)), meta.pop("fl_x"), meta.pop("fl_y")],
    )
    assert float(load(capture).train_dataset.cameras.fx[0]) == pytest.approx(focal)


def test_masks_are_ignored_pixels_or_empty_space(capture):
    mask = np.zeros((40, 40), np.uint8)
    mask[10:30, 8:28] = 255
    add_masks(capture, mask)
    ignoring, emptying = load(capture), load(capture, masks="empty")
    assert np.unpackbits(ignoring.pixel_table.usable).sum() == 400 * len(ignoring.train_dataset)
    assert fit_space(ignoring.pixel_table).contracted and not fit_space(emptying.pixel_table).contracted
    assert ignoring.eval_dataset[0]["mask"].sum() == 400
    assert "mask" not in emptying.eval_dataset[0] and (emptying.eval_dataset[0]["image"][0] == 1).all()


def test_scores_respect_the_mask():
    truth = torch.rand(30, 30, 3, generator=torch.Generator().manual_seed(0))  # Too small for LPIPS, so no download.
    mask = torch.arange(30).expand(30, 30)[..., None] < 15
    assert image_scores(truth, truth.where(mask, 0), mask, LazyLpips()) == pytest.approx({"psnr": 100, "ssim": 1})
    assert image_scores(truth, truth + 0.1, mask, LazyLpips())["psnr"] == pytest.approx(20, abs=1e-3)


def test_a_capture_too_large_is_refused_before_any_pixel_is_read(capture, monkeypatch):
    monkeypatch.setattr(datamanager, "available_memory", lambda: 2**30 + 1000)
    monkeypatch.setattr(CaptureDataset, "photo", None)
    with pytest.raises(InputError, match=r"--pipeline\.datamanager\.camera-res-scale-factor 0\."):
        _ = load(capture).pixel_table


@pytest.mark.parametrize("kind", list(CameraType))
def test_a_stock_parsers_rays_are_nerfstudios_for_every_camera_model(kind):
    poses = torch.tensor([[0.0, 0, 1, 2], [1, 0, 0, -1], [0, 1, 0, 0.5]]).repeat(2, 1, 1)
    distortion = torch.tensor([0.05, -0.02] + [0.0] * (10 if kind == CameraType.FISHEYE624 else 4))
    sizes, focals = torch.tensor([[200, 100], [90, 160]]), torch.tensor([100.0, 120])
    cameras = Cameras(poses, focals, focals, sizes[:, 0] / 2, sizes[:, 1] / 2, *sizes.T, distortion.repeat(2, 1), kind)
    dataset = CaptureDataset(DataparserOutputs(["a", "b"], cameras), 1.0, "ignore", open_files=False)
    photos = [Photo(np.zeros((height, width, 4), np.uint8)) for width, height in sizes.tolist()]
    table = build_pixel_table(poses, dataset.lenses(), photos)
    grid = torch.cartesian_prod(torch.arange(0, 100, 11), torch.arange(0, 90, 11))
    rows, columns = grid.T
    for view in range(2):
        stock = cameras[view : view + 1].generate_rays(0, coords=grid.view(10, 9, 2) + 0.5).flatten()
        origins, directions = pixel_rays(table, torch.full_like(rows, view), columns, rows)
        torch.testing.assert_close(origins, stock.origins, atol=1e-4, rtol=0)
        assert (directions - stock.directions).norm(dim=1).max() * focals[view] < 0.1  # Of a pixel.


@pytest.mark.parametrize(
    ("name", "views", "contracted"),
    [("blender/mic", 100, False), ("real/fox", 45, True), ("real/fern", 17, True), ("real/gold_cape", 108, True)],
)
def test_real_captures_need_no_flag(shared_data, name, views, contracted):
    manager = load(shared_data / name)
    table = manager.pixel_table
    assert (len(table.poses), fit_space(table).contracted, manager.report()[1:]) == (views, contracted, [])


@pytest.mark.parametrize(
    ("name", "views", "size", "points"),
    [("room", 30, (960, 540), 5740), ("desk", 25, (960, 540), 7562), ("plush", 88, (1008, 756), 25784)],
)
def test_ordinary_captures_load_with_their_points_and_no_warning(shared_data, name, views, size, points):
    manager = load(shared_data / "amateur" / name)
    found = manager.train_dataset.views()
    assert (len(found), found[0].file.size, len(found[0].points.cloud.positions)) == (views, size, points)
    assert manager.report()[1:] == []


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"ExposureTime": 0.01, "ISOSpeedRatings": 400, "FNumber": 4.0}, np.log(0.25)),
        ({"ExposureTime": 0.01, "ISOSpeedRatings": (400, 0), "FNumber": 4.0}, np.log(0.25)),
        ({"ExposureTime": 0.01, "ISOSpeedRatings": 400, "FNumber": 0.0}, None),
        ({"ExposureTime": 0.01, "FNumber": 4.0}, None),
        ({}, None),
    ],
)
def test_exposure_comes_from_exif(tmp_path, tags, expected):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in tags.items()})
    Image.fromarray(GREYS).save(tmp_path / "a.jpg", exif=exif)
    assert log_exposure(tmp_path / "a.jpg") == (expected and pytest.approx(expected))
    assert log_exposure(tmp_path / "missing.jpg") is None
