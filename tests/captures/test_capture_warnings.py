"""Each warning names its files, and its remedy, typed as it is given, works."""

import numpy as np
import pytest
import torch
from commands import NO_VIEWER, checkpoint_of, refusal, run, run_folder, train_words
from layouts import (
    POINTS,
    advised_words,
    change_poses,
    colmap_model,
    edit,
    flatten,
    load,
    load_as_advised,
    names,
    read_meta,
    warnings_of,
    write_colmap,
    write_ply,
)
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image

from hardmine_nerf.migration.checkpoints import migrate
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.dataparser import CaptureDataParserConfig
from hardmine_nerf.studio.runs.resuming import parser_record, resumed_parser


def only_warning(capture, *words):
    (warning,) = warnings_of(load(capture))
    assert all(word in warning for word in words), warning
    return warning


def make_stray(capture):
    change_poses(capture, lambda pose: pose * [1, 1, 1, 100], slice(3, 4))


def test_a_stray_camera_is_kept_and_moves_no_other(capture):
    clean = load(flatten(capture, "my shot [{:02d}].png")).train_dataset.cameras.camera_to_worlds
    make_stray(capture)
    warning = only_warning(capture, "Stray", ": images/my shot [03].png.")
    assert (load(capture).train_dataset.cameras.camera_to_worlds - clean)[4:].abs().max() < 0.15
    mended = load_as_advised(capture, warning)
    assert len(mended.train_dataset) == 19 and warnings_of(mended) == []
    assert names(mended.eval_dataset) == names(load(capture).eval_dataset)


def test_duplicate_cameras(flat):
    change_poses(flat, lambda _: read_meta(flat)["frames"][4]["transform_matrix"], slice(5, 7))
    warning = only_warning(flat, "Duplicate cameras", "images/04.png = images/05.png = images/06.png")
    mended = load_as_advised(flat, warning)
    assert len(mended.train_dataset) == 18 and warnings_of(mended) == []


def test_a_photo_listed_twice(flat):
    edit(flat, lambda meta: meta["frames"].append(meta["frames"][2]))
    only_warning(flat, "same photo: images/02.png.")


def turning_on_the_spot(pose):
    return np.column_stack([pose[:, :3], pose[:, 3] * [1e-4, 1e-4, 1e-4, 1] + [0, 0, 3, 0]])


def test_too_little_parallax_with_points_or_without(flat):
    change_poses(flat, turning_on_the_spot)
    only_warning(flat, "too little parallax", "transforms.json")
    sky = np.random.default_rng(0).normal(size=(500, 3))
    write_ply(flat, 10 * sky / np.linalg.norm(sky, axis=1, keepdims=True))
    only_warning(flat, "too little parallax", "0.0 degrees")


def test_a_tiny_arc_has_too_little_parallax_and_a_drive_has_enough(flat):
    def orbiting(angle):
        c, s = np.cos(angle), np.sin(angle)
        return [[c, 0, s, 4 * s], [0, 1, 0, 0], [-s, 0, c, 4 * c], [0, 0, 0, 1]]

    angles = iter(np.radians(np.linspace(0, 1, 22)))
    change_poses(flat, lambda _: orbiting(next(angles)))
    only_warning(flat, "too little parallax", "1.0 degrees")
    steps = iter(range(22))
    change_poses(flat, lambda _: np.eye(4) - np.outer((0, 0, next(steps), 0), (0, 0, 0, 1)))
    assert warnings_of(load(flat)) == []


def test_photos_without_poses_and_poses_without_photos(flat):
    Image.new("L", (4, 4)).save(flat / "images/00_depth.png")
    write_colmap(flat, colmap_model(flat, count=20))
    only_warning(flat, "2 of the photos", "20.png, 21.png")
    held_back = names(load(flat).eval_dataset)
    for name in ("20.png", "21.png", "03.png"):
        (flat / "images" / name).unlink()
    only_warning(flat, "do not exist", ": 03.png.")
    assert names(load(flat).eval_dataset) == held_back


def test_the_largest_model_is_taken_and_named_beside_another(flat):
    write_colmap(flat, colmap_model(flat, count=4), keep_transforms=True)
    write_colmap(flat, at="sparse/1", text=True)
    assert len(load(flat).train_dataset) == 19
    first = load_as_advised(flat, only_warning(flat, "sparse/1 is taken"))
    assert len(first.train_dataset) == 3 and "sparse/1 has 22" in warnings_of(first)[0]
    assert warnings_of(load_as_advised(flat, warnings_of(first)[0])) == []


def test_a_larger_model_beside_a_transforms_file(flat):
    write_colmap(flat, colmap_model(flat, count=4), "colmap/sparse/0", keep_transforms=True)
    write_colmap(flat, at="colmap/sparse/1", keep_transforms=True)
    edit(flat, lambda meta: meta.update(frames=meta["frames"][:4]))
    assert len(load_as_advised(flat, warnings_of(load(flat))[0]).train_dataset) == 19


def test_a_pose_that_disagrees_with_its_keypoints(flat):
    camera, frames = colmap_model(flat)
    frames[5]["moved"] = (0.4, 0, 0)
    write_colmap(flat, (camera, frames))
    mended = load_as_advised(flat, only_warning(flat, "The poses of 05.png disagree", "points3D.bin"))
    assert warnings_of(mended) == [] and mended.train_dataset.points() is not None


def test_points_behind_the_cameras_are_not_used(flat):
    write_ply(flat, POINTS)
    change_poses(flat, lambda pose: pose * [1, -1, -1, 1])  # OpenCV's axes.
    warning = only_warning(flat, "disagree", "cloud.ply", "not used")
    assert load(flat).train_dataset.points() is None and warnings_of(load_as_advised(flat, warning)) == []


def test_points_in_other_axes_are_known_by_their_colours(flat):
    def paint(ground):
        return (128 + 127 * np.sin(ground[..., [0, 1, 0]] * (5, 6, -7))).astype(np.uint8)

    meta, (y, x) = read_meta(flat), (np.mgrid[:40, :40] - 19.5)
    for frame in meta["frames"]:
        pose = np.array(frame["transform_matrix"])
        rays = np.dstack([x, -y, np.full_like(x, -meta["fl_x"])]) @ pose[:3, :3].T
        Image.fromarray(paint(pose[:3, 3] - rays * pose[2, 3] / rays[..., 2:])).save(flat / frame["file_path"])
    ground = np.random.default_rng(0).uniform(-1, 1, (1000, 3)) * (1, 1, 0)
    write_ply(flat, ground, paint(ground))
    assert warnings_of(load(flat)) == []
    write_ply(flat, ground[:, [1, 0, 2]] * (1, 1, -1), paint(ground))
    only_warning(flat, "disagree", "cloud.ply")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda file: file.unlink(),
        lambda file: file.write_text("x"),
        lambda file: file.write_text(file.read_text()[:900]),
    ],
)
def test_a_capture_trains_without_its_damaged_ply_file(flat, spoil):
    write_ply(flat, POINTS)
    spoil(flat / "cloud.ply")
    only_warning(flat, "cloud.ply")
    assert load(flat).train_dataset.points() is None


def test_masks_that_are_not_used_or_not_everywhere(flat):
    write_colmap(flat)
    (flat / "masks").mkdir()
    for index in range(21):
        Image.fromarray(np.tri(40, dtype=bool)).save(flat / f"masks/{index:02d}.png{'.png' * (index % 2)}")
    masked = load_as_advised(flat, only_warning(flat, "masks is not used"))
    assert [masked.train_dataset.photo(index).usable.sum() for index in (0, 1)] == [820, 820]
    assert "used whole: 21.png." in warnings_of(masked)[0]


def test_a_distortion_that_cant_be_undone_and_a_mirrored_world(flat):
    edit(flat, lambda meta: meta["frames"][2].update(k1=-2))
    only_warning(flat, "distortion", "images/02.png")
    assert load(flat).pixel_table.lattice.isfinite().all()
    edit(flat, lambda meta: meta["frames"][2].pop("k1"))
    change_poses(flat, lambda pose: np.diag([-1, 1, 1, 1]) @ pose)
    only_warning(flat, "mirrored in every frame")


def test_a_stock_parser_goes_on_where_our_reader_stops(flat):
    write_ply(flat, POINTS)
    change_poses(flat, lambda pose: pose * [-1, 1, 1, 1], slice(1))
    manager = load(flat, NerfstudioDataParserConfig())
    assert manager.train_dataset.points() is None and "frame 0 (images/00.png)" in warnings_of(manager)[0]


def test_doctor_and_training_print_the_same_and_a_run_resumes_with_its_own_parser(cpu, flat, tmp_path):
    make_stray(flat)
    edit(flat, lambda meta: meta.update(frames=meta["frames"][:9]))
    words = [*train_words(flat, tmp_path, "a"), *NO_VIEWER, "--max-num-iterations"]
    said = [run("hardmine-nerf", "doctor", flat), run(*words, 2)]
    doctors, trainers = (
        [line for line in each.splitlines() if line.startswith(("Warning: ", "Capture: "))] for each in said
    )
    assert doctors == trainers and len(doctors) == 3 and "is fine" not in said[0]
    assert "Stray" not in run("hardmine-nerf", "doctor", flat, *advised_words(doctors[2])[1:])

    advice = advised_words(refusal("ns-eval", "--load-config", run_folder(tmp_path, "a") / "config.yml"))
    words[words.index("a")], folder = "b", run_folder(tmp_path, "b")
    run(*words, 2, *advice)
    assert "7 training and 2 eval views" in run(*words, 4, "--load-dir", checkpoint_of(folder))
    assert torch.load(checkpoint_of(folder), weights_only=True)["step"] == 3
    run("ns-eval", "--load-config", folder / "config.yml", "--output-path", tmp_path / "scores.json")


def test_which_parser_a_resume_takes(tmp_path):
    default, stock = CaptureDataParserConfig(), NerfstudioDataParserConfig(orientation_method="pca")
    own = CaptureDataParserConfig(exclude=("a",), masks_path=tmp_path)
    unrecorded = migrate({"pipeline": {}}, tmp_path / "step-000000001.ckpt")["dataparser"]
    assert resumed_parser(default, unrecorded) == NerfstudioDataParserConfig()
    assert resumed_parser(CaptureDataParserConfig(orientation_method="pca"), unrecorded) == stock
    assert [resumed_parser(default, parser_record(each)) for each in (stock, own)] == [stock, own]
    for given, record in ((stock, parser_record(default)), (own, unrecorded)):
        with pytest.raises(InputError, match="it was trained with"):
            resumed_parser(given, record)
