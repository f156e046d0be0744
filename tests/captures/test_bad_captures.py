"""A bad capture is refused with the file, the frame and the key, and never with a traceback or an abort."""

import json
import random
import re
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from layouts import (
    POINTS,
    change_poses,
    each_frame,
    edit,
    load,
    load_as_advised,
    load_with,
    names,
    read_meta,
    warnings_of,
    write_colmap,
    write_ply,
)
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image

from hardmine_nerf.captures.transforms import json_files
from hardmine_nerf.captures.transforms.schema import FrameEntry, TransformsFile
from hardmine_nerf.settings import InputError

FRAME = r"transforms.json: frame 3 \(images/03.png\)"
POSE = rf'{FRAME}: "transform_matrix"'


def use(capture, parser=None):
    manager = load(capture, parser)
    table, points = manager.pixel_table, manager.train_dataset.points()
    assert manager.report() is not None and table.poses.isfinite().all() and table.lattice.isfinite().all()
    assert points is None or points[0].cloud.positions.isfinite().all()


def at_top(**keys):
    return lambda capture: edit(capture, lambda meta: meta.update(keys))


def in_frame(**keys):
    return lambda capture: edit(capture, lambda meta: meta["frames"][3].update(keys))


def pose(change, which=slice(3, 4)):
    return lambda capture: change_poses(capture, change, which)


def written(name, text):
    return lambda capture: (capture / name).write_text(text)


def masked(mask):
    return lambda capture: [
        Image.fromarray(mask).save(capture / "mask.png"),
        edit(capture, each_frame(lambda frame: frame.update(mask_path="mask.png"))),
    ]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (pose(lambda matrix: matrix * np.nan, slice(3, None)), f"{POSE} .* not finite"),
        (pose(lambda matrix: matrix * 0), f"{POSE} .* degenerate"),
        (pose(lambda matrix: matrix * [1, 1, 1, 1e39]), rf"{POSE} .* beyond 1e\+12"),
        (pose(np.transpose), f"{POSE} .* transposed"),
        (pose(lambda matrix: matrix * [-1, 1, 1, 1]), f"{POSE} is mirrored"),
        (pose(lambda matrix: matrix + np.outer(matrix[:, 0], (0, 0.5, 0, 0))), f"{POSE} .* right angles"),
        (pose(lambda _: np.eye(4), slice(None)), r'"transform_matrix" puts every .* at one place \(images/00.png'),
        (in_frame(transform_matrix=[1, 2]), f"{POSE} must be 4 x 4 numbers"),
        (in_frame(fl_x=1e39), rf'{FRAME}: "fl_x" must be from 0.4 to 400000 pixels .* not 1e\+39'),
        (in_frame(cx=1e9), f'{FRAME}: "cx" must be from -400 to 400'),
        (in_frame(k1=[1]), rf'{FRAME}: "k1" must be a valid number, not \[1\]'),
        (in_frame(w=True), f'{FRAME}: "w" must be a valid number, not True'),
        (in_frame(w=1e9), f'{FRAME}: "w" and "h" must be from 1 to 65,535'),
        (in_frame(camera_angle_x=45), f'{FRAME}: "camera_angle_x" must be .* radians, not 45'),
        (in_frame(distortion_params=[1, 2]), rf'{FRAME}: "distortion_params" of OPENCV must be \[k1, k2, k3, k4, p1'),
        (in_frame(file_path=7), 'frame 3: "file_path" must be a valid string, not 7'),
        (in_frame(mask_path="images/03.jpg"), f'{FRAME}: "mask_path" names images/03.jpg, which does not exist'),
        (at_top(fl_x=0), 'transforms.json: "fl_x" must be greater than 0'),
        (at_top(fl_x="wide"), "transforms.json: \"fl_x\" must be a valid number, not 'wide'"),
        (at_top(fl_x=None, fl_y=None), 'frame 0 .* no focal length. Give "fl_x"'),
        (at_top(camera_model="PINHOL"), "\"camera_model\" must be one of .*OPENCV.*, not 'PINHOL'"),
        (at_top(train_filenames="a"), '"train_filenames" must be a valid list'),
        (at_top(frames=[1]), "frame 0 must be an object"),
        (at_top(frames=[{"file_path": "a"}]), r'frame 0 \(a\) has no "transform_matrix"'),
        (at_top(frames=[]), 'no list of "frames"'),
        (at_top(frames=[{}] * 20_001), "transforms.json has 20,001 frames, and the limit is 20,000"),
        (at_top(note=json.loads("[" * 40 + "]" * 40)), "transforms.json nests brackets more than 32 deep"),
        (written("transforms.json", "[" * 100_000), "transforms.json nests brackets more than 32 deep"),
        (written("transforms.json", "{,"), "transforms.json is not valid JSON"),
        (written("images/03.png", "text"), "03.png can't be read"),
        (lambda capture: edit(capture, lambda meta: meta.update(frames=meta["frames"][:1])), "too few views"),
        (lambda capture: (capture / "transforms.json").unlink(), "holds no transforms.json.*hardmine-nerf capture"),
        (lambda capture: (capture / "images").rename(capture / "moved"), "do not exist.*images/00.png"),
        (lambda capture: (path := capture / "images/03.png").write_bytes(path.read_bytes()[:500]), "03.png can't be"),
        (lambda capture: Image.new("RGB", (40, 30)).save(capture / "images/03.png"), "03.png is 40 x 30, which is no"),
        (masked(np.zeros((40, 40), np.uint8)), "masks hide everything.*mask.png"),
        (masked(np.ones((40, 20), np.uint8)), "mask.png is 20 x 40"),
    ],
)
def test_a_bad_transforms_capture_is_refused(flat, spoil, message):
    spoil(flat)
    with pytest.raises(InputError, match=message):
        use(flat)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (pose(lambda matrix: matrix * np.nan, slice(3, None)), f"{FRAME} has a pose that is not finite"),
        (pose(np.transpose, slice(None)), "frame 0 .* transposed"),
        (at_top(camera_model="PINHOL"), '"camera_model" must be one of'),
        (at_top(fl_x=-3), "focal length of -3"),
        (lambda capture: edit(capture, lambda meta: meta["frames"][1].pop("transform_matrix")), "frame 1"),
        (lambda capture: edit(capture, lambda meta: meta.pop("cy")), "cy not specified.* Leave out the parser's name"),
    ],
)
def test_a_stock_parsers_failure_is_explained(flat, spoil, message):
    spoil(flat)
    with pytest.raises(InputError, match=message):
        use(flat, NerfstudioDataParserConfig(scale_factor=2.0))


def as_c_prints_it(capture):
    pose(lambda matrix: matrix * np.nan)(capture)
    (file := capture / "transforms.json").write_text(file.read_text().replace("NaN", "-nan(ind)"))


def in_a_text_model(capture):
    file = write_colmap(capture, text=True) / "images.txt"
    file.write_text(re.sub(r"\S+( \d+ 03\.png)", r"nan\1", file.read_text()))


@pytest.mark.parametrize(
    ("spoil", "parser"),
    [
        (pose(lambda matrix: matrix * np.nan), None),
        (pose(lambda matrix: matrix * np.nan), NerfstudioDataParserConfig(scale_factor=2.0)),
        (in_frame(transform_matrix=[[None] * 4] * 4), None),
        (in_frame(fl_x="NaN"), None),
        (in_frame(k1=float("inf")), None),
        (as_c_prints_it, None),
        (in_a_text_model, None),
        (in_a_text_model, NerfstudioDataParserConfig()),
    ],
)
def test_one_pose_or_camera_that_is_no_number_is_left_out_with_one_warning(flat, spoil, parser):
    count = len(read_meta(flat)["frames"])
    spoil(flat)
    manager = load(flat, parser)
    used = {*names(manager.train_dataset), *names(manager.eval_dataset)}
    assert len(used) == count - 1 and "03.png" not in used and manager.pixel_table.poses.isfinite().all()
    (warning,) = warnings_of(manager)
    assert "03.png is not a number" in warning


def test_a_file_beyond_the_limit_is_not_parsed(flat, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match=r"transforms\.json has more than .* MB"):
        use(flat)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"eval_interval": 1}, "--eval-interval must be at least 2"),
        ({"train_split_fraction": 1.5}, "--train-split-fraction must be"),
        ({"downscale_factor": 0}, "--downscale-factor must be"),
        ({"mask_color": (0, 0, 255)}, "--mask-color must be"),
        ({"eval_mode": "filename"}, "--eval-mode filename needs .* 00.png"),
        ({"exclude": ("3.png",)}, "--exclude 3.png matches no photo"),
        ({"masks_path": Path("gone")}, "--masks-path: .*gone is no folder"),
        ({"colmap_path": Path("images")}, "images holds no COLMAP model"),
    ],
)
def test_a_bad_flag_is_named(flat, flags, message):
    with pytest.raises(InputError, match=message):
        load_with(flat, **flags)


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin", "images.txt", "points3D.txt"])
def test_a_truncated_model_is_an_error_wherever_it_stops(flat, name):
    file = write_colmap(flat, text=name.endswith("txt")) / name
    whole = file.read_bytes()
    for length in [*([0, 5, 8, len(whole) - 1] if name.endswith("bin") else []), len(whole) // 2, len(whole) * 4 // 5]:
        file.write_bytes(whole[:length].rstrip(b"\n") if name.endswith("txt") else whole[:length])
        with pytest.raises(InputError, match=f"{name}.* truncated") as refusal:
            use(flat)
    if name.startswith("points"):
        assert len(load_as_advised(flat, str(refusal.value)).train_dataset.views()) == 19


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("cameras.txt", "1 PINHOL 40 40 50 50 20 20", "cameras.txt: line 1 must have .* PINHOLE"),
        ("cameras.txt", "1 PINHOLE 40 40 50 50 20", "cameras.txt: line 1 must have .* 4 numbers"),
        ("cameras.txt", "1 PINHOLE 40 40 1e39 50 20 20", 'cameras.txt: camera 1: "fl_x" must be from'),
        ("cameras.txt", "2 PINHOLE 40 40 50 50 20 20", "cameras.txt and images.txt .* different models"),
        (
            "images.txt",
            "1 0 0 0 0 1 2 3 1 00.png",
            r"images.txt: image 1 \(00.png\) has a pose whose rotation is degenerate",
        ),
        ("images.txt", "1 1 0 0 0 nan 2 3 1 00.png", r"images.txt: image 1 \(00.png\) has a pose that is not finite"),
        ("images.txt", "1 1 0 0 0 x 2 3 1 00.png", "images.txt: line 1"),
        ("images.txt", "# None.", "images.txt has no images"),
    ],
)
def test_a_bad_text_model_is_refused(flat, name, contents, message):
    (write_colmap(flat, text=True) / name).write_text(contents)
    with pytest.raises(InputError, match=message):
        use(flat)


ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1,
    0.5,
    1e-320,
    1e-9,
    1e9,
    1e39,
    1e308,
    10**400,
    float("nan"),
    float("inf"),
    "",
    " ",
    "x",
    "7",
]
ODD_VALUES += [
    "\0",
    "\ud800",
    ".",
    "..",
    "/",
    "a/" * 900,
    "x" * 999,
    "images",
    "FOV",
    "EUCM",
    "ORTHOPHOTO",
    "FISHEYE624",
    "pca",
]
ODD_VALUES += [[], {}, [[]], [0] * 6, [0.1] * 12, ["a"], ["images/01.png"], [[1e30] * 4] * 4, np.eye(4).tolist()]


@pytest.mark.slow
def test_fuzzed_transforms_load_or_are_refused(flat):
    write_ply(flat, POINTS)
    edit(flat, lambda meta: meta.update(frames=meta["frames"][:4]))
    clean, dice, loaded = json.dumps(read_meta(flat)), random.Random(0), 0
    keys = sorted({*TransformsFile.model_fields, *FrameEntry.model_fields})
    for _ in range(6000):
        meta = json.loads(clean)
        frame = dice.choice(meta["frames"])
        row = dice.choice(frame["transform_matrix"])
        for _ in range(dice.choice((1, 1, 2, 3))):
            place = dice.choice([meta, meta, frame, frame, row])
            place[dice.randrange(4) if place is row else dice.choice(keys)] = dice.choice(ODD_VALUES)
        for key in ("w", "h", "fl_x", "fl_y"):
            if dice.random() < 0.1:
                del meta[key]
        (flat / "transforms.json").write_text(json.dumps(meta))
        with suppress(InputError):
            use(flat)
            loaded += 1
    assert 300 < loaded < 5000


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["sparse/0/*.bin", "sparse/0/*.txt", "*.ply", "*.json"])
def test_fuzzed_bytes_load_or_are_refused(flat, pattern):
    write_ply(flat, POINTS)
    edit(flat, lambda meta: meta.update(frames=meta["frames"][:4]))
    if pattern.startswith("sparse"):
        write_colmap(flat, text=pattern.endswith("txt"))
    files, dice, loaded = {file: file.read_bytes() for file in sorted(flat.glob(pattern))}, random.Random(0), 0
    pieces = [b"", b"\xff" * 8, bytes(8), b"-1", b"9" * 25, b" nan ", b"\n", b" ", struct.pack("<d", 1e300), b"e99"]
    for _ in range(1200):
        file = dice.choice([each for each in files if each.stem not in ("rigs", "frames")])
        raw = bytearray(files[file])
        for _ in range(dice.choice((1, 1, 3))):
            at, piece = (
                dice.randrange(min(len(raw), dice.choice((100, 400, 10**6)))),
                dice.choice([*pieces, dice.randbytes(1)]),
            )
            raw[at : at + dice.choice((len(piece), len(piece), 1))] = piece
        file.write_bytes(raw)
        with suppress(InputError):
            use(flat)
            loaded += 1
        file.write_bytes(files[file])
    assert loaded > 10
