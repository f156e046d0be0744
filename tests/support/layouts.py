"""Rewrites a generated capture in other layouts, and loads captures as training does."""

import json
import re
import shlex
import shutil

import numpy as np
import torch
import tyro
from with_pycolmap import write_model

from hardmine_nerf.studio.data.parsing import suited_parser
from hardmine_nerf.studio.datamanager import HardmineDataManagerConfig
from hardmine_nerf.studio.dataparser import CaptureDataParserConfig

POINTS = np.random.default_rng(0).uniform(-0.5, 0.5, (60, 3))


def load(capture, parser=None, test_mode="test", **settings):
    parser = suited_parser(parser or CaptureDataParserConfig(), capture)
    return HardmineDataManagerConfig(data=capture, dataparser=parser, **settings).setup(test_mode=test_mode)


def load_with(capture, **flags):
    return load(capture, CaptureDataParserConfig(**flags))


def as_written(capture, **flags):
    return load_with(capture, orientation_method="none", center_method="none", auto_scale_poses=False, **flags)


def advised_words(message):
    return shlex.split(re.search(r"`(hardmine-data [^`]*)`", message)[1])


def load_as_advised(capture, message):
    return load(
        capture, tyro.cli(tyro.conf.FlagConversionOff[CaptureDataParserConfig], args=advised_words(message)[1:])
    )


def warnings_of(manager):
    return [line for line in manager.report() if line.startswith("Warning: ")]


def names(dataset):
    return [path.name for path in dataset.image_filenames]


def read_meta(capture):
    return json.loads((capture / "transforms.json").read_text())


def edit(capture, change, encoding="utf-8"):
    meta = read_meta(capture)
    change(meta)
    (capture / "transforms.json").write_text(json.dumps(meta, ensure_ascii=False), encoding)


def each_frame(change):
    return lambda meta: [change(frame) for frame in meta["frames"]]


def change_poses(capture, change, which=slice(None)):
    def apply(meta):
        for frame in meta["frames"][which]:
            frame["transform_matrix"] = np.asarray(change(np.array(frame["transform_matrix"]))).tolist()

    edit(capture, apply)


def same_tables(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


def assert_same_rays(first, second):
    torch.testing.assert_close(tuple(first.pixel_table), tuple(second.pixel_table), atol=1e-5, rtol=0)
    cameras = [manager.eval_dataset.cameras.generate_rays(0) for manager in (first, second)]
    torch.testing.assert_close(*([rays.origins, rays.directions] for rays in cameras), atol=1e-5, rtol=0)


def flatten(capture, name="{:02d}.png"):
    """Moves the photos into `images`, in the order of the frames."""
    (capture / "images").mkdir()

    def move(meta):
        for index, frame in enumerate(meta["frames"]):
            (capture / frame["file_path"]).rename(capture / "images" / name.format(index))
            frame["file_path"] = f"images/{name.format(index)}"

    edit(capture, move)
    for folder in ("train", "test"):
        shutil.rmtree(capture / folder)
    return capture


def colmap_model(capture, model="PINHOLE", params=None, count=None):
    """The camera and the frames of a flattened capture, for `write_colmap`."""
    meta = read_meta(capture)
    params = params or [meta[key] for key in ("fl_x", "fl_y", "cx", "cy")]
    return {"model": model, "width": meta["w"], "height": meta["h"], "params": params}, meta["frames"][:count]


def write_colmap(capture, model=None, at="sparse/0", text=False, keep_transforms=False):
    model = model or colmap_model(capture)
    (capture / at).mkdir(parents=True, exist_ok=True)
    write_model(capture / at, text, *model, POINTS)
    if not keep_transforms:
        (capture / "transforms.json").unlink()
    return capture / at


def write_ply(capture, positions, colours=None):
    colours = np.zeros((len(positions), 3), int) if colours is None else colours
    fields = [*(f"double {axis}" for axis in "xyz"), *(f"uchar {name}" for name in ("red", "green", "blue"))]
    header = ["ply", "format ascii 1.0", f"element vertex {len(positions)}", *(f"property {each}" for each in fields)]
    rows = (" ".join(map(str, [*position, *colour])) for position, colour in zip(positions, colours, strict=True))
    (capture / "cloud.ply").write_text("\n".join([*header, "end_header", *rows, ""]))
    edit(capture, lambda meta: meta.update(ply_file_path="cloud.ply"))
