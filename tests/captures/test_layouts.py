"""Every layout gives the same rays and points, and the views that Nerfstudio's parsers hold back."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from layouts import (
    POINTS,
    as_written,
    assert_same_rays,
    change_poses,
    colmap_model,
    each_frame,
    edit,
    flatten,
    load,
    load_as_advised,
    load_with,
    names,
    read_meta,
    warnings_of,
    write_colmap,
    write_ply,
)
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.instant_ngp_dataparser import InstantNGPDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image

from hardmine_nerf.captures import downscaling
from hardmine_nerf.captures.views import read_views
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio import datamanager
from hardmine_nerf.studio.dataparser import CaptureDataParserConfig

GLOBE = np.array([4_200_000.0, 900_000.0, 4_700_000.0])


def write_split_files(capture, **splits):
    meta = read_meta(capture)
    (capture / "transforms.json").unlink()
    for split, part in splits.items():
        (capture / f"transforms_{split}.json").write_text(json.dumps({**meta, "frames": meta["frames"][part]}))


def as_blender(capture):
    edit(capture, lambda meta: meta.update(camera_angle_x=0.68))
    write_split_files(capture, train=slice(17, None, -1), val=slice(18, 19), test=slice(19, None))


def as_colmap_numbered_backwards(capture):
    edit(capture, lambda meta: meta["frames"].reverse())
    write_colmap(capture)


def with_lists(capture):
    listed = {"train": range(3, 20), "val": [0], "test": [21, 1]}
    edit(
        capture,
        lambda meta: meta.update({f"{k}_filenames": [f"images/{i:02d}.png" for i in v] for k, v in listed.items()}),
    )


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda capture: edit(capture, lambda meta: meta["frames"].reverse()),
        lambda capture: edit(capture, lambda meta: meta.update(applied_transform=np.eye(4)[[0, 2, 1]].tolist())),
        lambda capture: [edit(capture, lambda meta: meta.update(aabb_scale=4)), (capture / "images/03.png").unlink()],
        with_lists,
        as_blender,
        as_colmap_numbered_backwards,
    ],
)
def test_the_default_parser_gives_the_views_and_the_frame_of_the_stock_one(flat, rewrite):
    rewrite(flat)
    ours, stock = load(flat), load(flat, NerfstudioDataParserConfig())
    assert_same_rays(ours, stock)
    assert ours.eval_dataset.image_filenames == stock.eval_dataset.image_filenames
    assert names(load(flat, test_mode="val").eval_dataset) == names(
        load(flat, stock.config.dataparser, "val").eval_dataset
    )
    own, its = ours.train_dataparser_outputs, stock.train_dataparser_outputs
    torch.testing.assert_close(own.dataparser_transform.float(), its.dataparser_transform, atol=1e-5, rtol=0)
    torch.testing.assert_close(own.scene_box.aabb, its.scene_box.aabb)
    assert own.dataparser_scale == pytest.approx(its.dataparser_scale)


@pytest.mark.parametrize(
    "flags",
    [
        {"orientation_method": "vertical", "center_method": "focus", "scale_factor": 0.5},
        {"orientation_method": "none", "auto_scale_poses": False, "eval_mode": "all"},
        {"center_method": "none", "train_split_fraction": 0.5},
        {"eval_mode": "interval", "eval_interval": 3},
    ],
)
def test_flags_shared_with_nerfstudios_parser_mean_the_same(flat, flags):
    assert_same_rays(load_with(flat, **flags), load(flat, NerfstudioDataParserConfig(**flags)))


@pytest.mark.parametrize(
    ("at", "photos", "text"),
    [
        ("sparse/0", "images", False),
        ("sparse", "images", True),
        ("colmap/sparse/0", "images", True),
        ("distorted/sparse/0", "input", False),
        ("dense/0/sparse", "dense/0/images", False),
        ("sparse/1", "my photos", True),
    ],
)
def test_a_colmap_model_gives_the_rays_of_its_transforms_and_its_tracks(flat, at, photos, text):
    twin = as_written(flat, eval_interval=8)
    _ = twin.pixel_table
    write_colmap(flat, at=at, text=text)
    (flat / "images").rename(flat / photos)
    manager = as_written(flat)
    assert_same_rays(manager, twin)
    for name, (cloud, indices) in zip(names(manager.train_dataset), manager.train_dataset.points(), strict=True):
        order = cloud.errors.argsort()
        torch.testing.assert_close(cloud.positions[order], torch.tensor(POINTS).float())
        assert sorted((cloud.errors[indices] * 100).round().tolist()) == [
            i for i in range(60) if i % 3 != int(name[:2]) % 3
        ]
        assert cloud.track_lengths[order[:3]].tolist() == [14, 15, 15]
    assert warnings_of(manager) == []


def test_a_text_model_that_was_edited_by_hand_reads_the_same(capture):
    flatten(capture, "é photo {:02d}.png")
    model, clean = colmap_model(capture), as_written(capture, eval_interval=8)
    folder = write_colmap(capture, model, text=True)
    lines = [line for line in (folder / "images.txt").read_text().splitlines() if line.endswith("png")]
    (folder / "images.txt").write_text("\r\n".join(line.replace(" ", "\t", 3) for line in lines), "utf-8-sig")
    assert_same_rays(as_written(capture), clean)
    assert len(load(capture).train_dataset.points()[0].indices) == 40


@pytest.mark.parametrize("contents", ["", None])
def test_a_model_without_points_loads(flat, contents):
    file = write_colmap(flat, text=True) / "points3D.txt"
    file.unlink() if contents is None else file.write_text(contents)
    assert [view.points for view in load(flat).train_dataset.views()] == [None] * 19


def test_points_without_tracks_or_errors_say_so_and_only_finite_ones_are_given(flat):
    (write_colmap(flat, text=True) / "points3D.txt").write_text("1 0 0 0 9 9 9 -1\n2 nan 0 0 9 9 9 -1\n")
    (positions, errors, lengths), indices = load(flat).train_dataset.points()[0]
    assert (len(positions), errors, lengths, indices) == (1, None, None, None)


def points_in_first_camera(dataset):
    """In units of the distance to another, so that it is the same in any frame."""
    (first, second), cloud = dataset.cameras.camera_to_worlds[[0, 3]], dataset.points()[0].cloud
    return (cloud.positions - first[:, 3]) @ first[:, :3] / (first[:, 3] - second[:, 3]).norm()


@pytest.mark.parametrize(
    "parser", [None, NerfstudioDataParserConfig(orientation_method="pca"), InstantNGPDataParserConfig(scene_scale=2.0)]
)
def test_points_follow_the_cameras_into_any_parsers_frame(flat, parser):
    write_ply(flat, POINTS)
    edit(flat, lambda meta: meta.update(applied_transform=[[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]]))
    written = as_written(flat).train_dataset
    torch.testing.assert_close(written.points()[0].cloud.positions, torch.tensor(POINTS).float())
    moved = points_in_first_camera(load(flat, parser).train_dataset)
    torch.testing.assert_close(moved, points_in_first_camera(written), atol=1e-4, rtol=0)


def test_the_stock_colmap_parser_gets_the_same_tracks(flat):
    write_colmap(flat)
    ours, stock = load(flat).train_dataset, load(flat, ColmapDataParserConfig(scale_factor=3.0)).train_dataset
    torch.testing.assert_close(points_in_first_camera(stock), points_in_first_camera(ours), atol=1e-4, rtol=0)
    assert all(torch.equal(a.indices, b.indices) for a, b in zip(ours.points(), stock.points(), strict=True))


def test_a_transforms_file_takes_its_tracks_from_the_model_that_it_was_made_from(flat):
    write_colmap(flat, at="colmap/sparse/0", keep_transforms=True)
    turn = np.array([[0.0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1]])
    change_poses(flat, lambda pose: turn @ pose)
    write_ply(flat, POINTS @ turn[:3, :3].T)
    cloud, indices = as_written(flat).train_dataset.points()[0]
    torch.testing.assert_close(cloud.positions[cloud.errors.argsort()], torch.tensor(POINTS @ turn[:3, :3].T).float())
    assert len(indices) == 40
    write_ply(flat, POINTS[:50] @ turn[:3, :3].T)  # Someone has cleaned it.
    assert len(load(flat).train_dataset.points()[0].cloud.positions) == 50


def test_poses_and_points_on_the_globe_keep_their_digits(flat):
    write_ply(flat, POINTS)
    clean = load(flat)
    positions = clean.train_dataset.points()[0].cloud.positions
    change_poses(flat, lambda pose: pose + np.outer([*GLOBE, 0], (0, 0, 0, 1)))
    write_ply(flat, POINTS + GLOBE)
    manager = load(flat)
    assert_same_rays(manager, clean)
    torch.testing.assert_close(manager.train_dataset.points()[0].cloud.positions, positions, atol=1e-6, rtol=0)
    outputs = manager.train_dataparser_outputs
    back = outputs.transform_poses_to_original_space(outputs.cameras.camera_to_worlds, "opengl")[0]
    np.testing.assert_allclose(back, read_meta(flat)["frames"][0]["transform_matrix"][:3], atol=1e-5, rtol=0)
    assert warnings_of(manager) == []


def test_a_survey_whose_up_vectors_cancel_looks_down(flat):
    tilt = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
    poses = (
        np.diag([way, way, 1, 1]) + np.outer((i // 2, way, 40, 0), (0, 0, 0, 1)) for i, way in enumerate([1, -1] * 11)
    )
    change_poses(flat, lambda _: tilt @ next(poses))
    assert load(flat).train_dataset.cameras.camera_to_worlds[:, 2, 2].tolist() == pytest.approx([1] * 20)


def test_a_client_reads_any_layout_as_written_with_its_points(flat):
    written = [frame["transform_matrix"][:3] for frame in read_meta(flat)["frames"]]
    write_colmap(flat)
    views = read_views(flat, scale=0.5)
    torch.testing.assert_close(torch.stack([view.pose for view in views]), torch.tensor(written))
    assert (views[0].file.size, len(views[0].points.indices)) == ((20, 20), 40)


@pytest.mark.parametrize(
    ("lists", "trains", "evals"),
    [
        ({"test": [1, 2]}, 20, ["01.png", "02.png"]),
        ({"val": [3]}, 21, ["03.png"]),
        ({"train": range(1, 22)}, 21, ["00.png"]),
        ({"train": range(5), "val": [7]}, 5, ["07.png"]),
    ],
)
@pytest.mark.parametrize("colmap", [False, True])
def test_missing_split_lists_are_filled_in(flat, colmap, lists, trains, evals):
    for split, indices in lists.items():
        paths = [f"images/{index:02d}.png" for index in indices]
        edit(flat, lambda meta, key=f"{split}_filenames", paths=paths: meta.update({key: paths}))
        (flat / f"{split}_list.txt").write_text("".join(f"{Path(path).name}\r\n" for path in paths))
    if colmap:
        write_colmap(flat)
    manager = load(flat)
    assert (len(manager.train_dataset), names(manager.eval_dataset)) == (trains, evals)


@pytest.mark.parametrize("unrendered", [{}, {"test": slice(20, None)}])
def test_split_files_without_eval_photos_train_and_their_advice_holds_views_back(flat, unrendered):
    edit(flat, lambda meta: [meta.update(camera_angle_x=0.68), *map(meta.pop, ("w", "h", "fl_x", "fl_y", "cx", "cy"))])
    write_split_files(flat, train=slice(20), **unrendered)
    for name in ("20.png", "21.png"):
        (flat / "images" / name).unlink()
    manager = load(flat)
    assert (len(manager.train_dataset), len(manager.eval_dataset)) == (20, 0)
    assert names(load_as_advised(flat, str(manager.no_eval_images())).eval_dataset) == ["00.png", "08.png", "16.png"]


@pytest.mark.parametrize(
    "written",
    [
        "./capture/images/{}.png",
        "C:\\Users\\me\\scan\\images\\{}.png",
        "/gone/images/{}.png",
        "images/{}",
        "images/{}.jpg",
    ],
)
def test_paths_from_elsewhere_find_their_photos(flat, written):
    clean = load(flat)
    edit(flat, each_frame(lambda frame: frame.update(file_path=written.format(Path(frame["file_path"]).stem))))
    assert_same_rays(load(flat), clean)


def test_an_eval_file_of_poses_alone_has_the_training_camera(flat):
    frames = read_meta(flat)["frames"]
    edit(flat, lambda meta: meta.update(cx=17))
    write_split_files(flat, train=slice(20))
    (flat / "transforms_val.json").write_text(json.dumps({"frames": frames[20:]}))
    assert load(flat).eval_dataset.cameras.cx.tolist() == [[17], [17]]


@pytest.mark.parametrize("ending", ["webp", "TIF", "bmp"])
def test_split_files_take_any_type_of_image_and_dots_in_names(capture, ending):
    clean = load_with(flatten(capture, "shot.{:02d}.png"), exclude=("shot.2[01].png",), eval_mode="all").pixel_table
    edit(capture, each_frame(lambda frame: frame.update(file_path=frame["file_path"].removesuffix(".png"))))
    write_split_files(capture, train=slice(20), test=slice(20, None))
    for path in list(capture.glob("images/*")):
        Image.open(path).save(path.with_suffix(f".{ending}"), lossless=True)
        path.unlink()
    assert torch.equal(load(capture).pixel_table.pixels, clean.pixels)


def shrink_into(capture, folder, factor, every=1):
    (capture / f"{folder}_{factor}").mkdir()
    for path in sorted((capture / folder).iterdir())[::every]:
        Image.open(path).resize((40 // factor,) * 2, Image.Resampling.BILINEAR).save(
            capture / f"{folder}_{factor}" / path.name
        )


@pytest.mark.parametrize("colmap", [False, True])
@pytest.mark.parametrize("on_disk", ["none", "some", "only"])
def test_large_photos_are_halved_from_whatever_is_on_disk_and_nothing_is_written(flat, monkeypatch, colmap, on_disk):
    (flat / "masks").mkdir()
    for path in flat.glob("images/*"):
        Image.fromarray(np.tri(40, dtype=bool)).save(flat / "masks" / path.name)
    if colmap:
        write_colmap(flat)
    else:
        edit(flat, each_frame(lambda frame: frame.update(mask_path=frame["file_path"].replace("images", "masks"))))
    parser = CaptureDataParserConfig(masks_path=Path("masks") if colmap else None)
    twin = load(flat, parser, camera_res_scale_factor=0.5)
    _ = twin.pixel_table
    if on_disk != "none":
        shrink_into(flat, "images", 2, every=2 if on_disk == "some" else 1)
    if on_disk == "only":
        shutil.rmtree(flat / "images")
    monkeypatch.setattr(downscaling, "MAX_SIDE", 30)
    before = sorted(flat.rglob("*"))
    manager = load(flat, parser)
    assert_same_rays(manager, twin)
    said = {"none": "2 times in memory", "some": "2 times, partly in memory", "only": "2 times on disk"}
    assert said[on_disk] in manager.report()[0] and sorted(flat.rglob("*")) == before


def test_a_scale_factor_is_of_the_stored_photos_and_the_memory_advice_knows_it(flat, monkeypatch):
    monkeypatch.setattr(downscaling, "MAX_SIDE", 30)
    assert load(flat, camera_res_scale_factor=0.25).train_dataset.file(0).size == (10, 10)
    assert load(flat, CaptureDataParserConfig(downscale_factor=2), camera_res_scale_factor=0.25).train_dataset.file(
        0
    ).size == (5, 5)
    monkeypatch.setattr(datamanager, "available_memory", lambda: 2**30 + 50_000)
    with pytest.raises(InputError, match="camera-res-scale-factor") as refusal:
        _ = load(flat).pixel_table
    assert len(load(flat, camera_res_scale_factor=float(str(refusal.value).split()[-1])).pixel_table.poses) == 20


def test_a_large_jpeg_is_decoded_small_to_nearly_the_same_pixels(flat):
    for path in list(flat.glob("images/*")):
        Image.open(path).resize((320, 320), Image.Resampling.BICUBIC).save(path.with_suffix(".jpg"), quality=95)
        path.unlink()
    quick, full = load_with(flat, downscale_factor=8), load(flat, camera_res_scale_factor=1 / 8)
    assert 0 < (quick.pixel_table.pixels.float() - full.pixel_table.pixels.float()).abs().mean() < 1.5


def test_the_stock_colmap_parsers_question_becomes_advice(flat):
    write_colmap(flat)
    with pytest.raises(InputError, match=r"images_2.*hardmine-data.*camera-res-scale-factor"):
        load(flat, ColmapDataParserConfig(downscale_factor=2))


@pytest.mark.parametrize("masks", ["ignore", "empty"])
def test_dynamic_masks_leave_their_white_out(flat, masks):
    intruder = np.zeros((40, 40), bool)
    intruder[5:15, 5:25] = True
    Image.fromarray(intruder).save(flat / "images/dynamic_mask_01.png")
    manager = load(flat, masks=masks)
    assert manager.train_dataset.photo(0).usable is None and (manager.train_dataset.photo(1).usable == ~intruder).all()
    assert warnings_of(manager) == []


def test_a_path_can_be_rendered_without_the_photos(flat):
    poses = load(flat).eval_dataset.cameras.camera_to_worlds
    shutil.rmtree(flat / "images")
    assert torch.equal(load(flat, test_mode="inference").eval_dataset.cameras.camera_to_worlds, poses)
