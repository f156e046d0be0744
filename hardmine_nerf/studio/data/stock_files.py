"""What Nerfstudio's own parsers need of a capture: the one that suits it, and files that they won't trip over.

Runs that name such a parser, and all that release 0.1.0 stored, depend on exactly which files these rules find.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal
from unittest import mock

import numpy as np
from nerfstudio.data.dataparsers import blender_dataparser, instant_ngp_dataparser, nerfstudio_dataparser

from hardmine_nerf.captures.paths import Finder
from hardmine_nerf.captures.record import MIN_VIEWS, too_few_views
from hardmine_nerf.captures.transforms.json_files import load_transforms
from hardmine_nerf.geometry.poses import check_pose
from hardmine_nerf.settings import InputError

Layout = Literal["nerfstudio-data", "instant-ngp-data", "blender-data", "colmap"]

_BLENDER_FILES = tuple(f"transforms_{split}.json" for split in ("train", "val", "test"))
_COLMAP_FOLDERS = ("colmap/sparse/0", "sparse/0", "sparse")
_POSITIVE = ("fl_x", "fl_y", "w", "h", "camera_angle_x", "camera_angle_y")
_FINITE = ("cx", "cy", "k1", "k2", "k3", "k4", "p1", "p2")


def colmap_folder(capture: Path) -> Path | None:
    """Relative to the capture."""
    found = (
        name for name in _COLMAP_FOLDERS if any((capture / name / f"cameras.{end}").exists() for end in ("bin", "txt"))
    )
    return next(map(Path, found), None)


def detect_layout(capture: Path) -> Layout:
    """The name of the parser that reads this folder, or this transforms file."""
    if not capture.exists():
        raise InputError(f"--data {capture} does not exist")
    file = capture if capture.is_file() else capture / "transforms.json"
    if file.exists():
        meta = _read(file)
        states_focal = "fl_x" in meta or "fl_x" in meta["frames"][0]
        is_ngp = "aabb_scale" in meta and "camera_model" not in meta and "fl_x" not in meta["frames"][0]
        return "instant-ngp-data" if is_ngp or not states_focal else "nerfstudio-data"
    if (capture / _BLENDER_FILES[0]).exists():
        return "blender-data"
    if colmap_folder(capture):
        return "colmap"
    raise InputError(
        f"--data {capture} holds no transforms.json, transforms_train.json or COLMAP model. "
        "To get poses for plain photos or a video, run `hardmine-nerf capture` first."
    )


@contextmanager
def mended(capture: Path, layout: Layout) -> Iterator[None]:
    """Within the block, the parser reads checked and mended transforms. The user's files are never written to."""
    folder = capture.parent if capture.is_file() else capture
    names = {"colmap": (), "blender-data": _BLENDER_FILES}.get(
        layout, (capture.name if capture.is_file() else "transforms.json",)
    )
    contents: dict[str, Any] = {}
    for name in names:
        # A Blender scene without a split of its own stands in the other one.
        source = folder / name
        if layout == "blender-data" and not source.exists() and name != names[0]:
            source = next((folder / other for other in names[:0:-1] if (folder / other).exists()), source)
        meta = contents[name] = _read(source)
        _check(source, meta)
        _mend(Finder(folder), meta, layout)
    with ExitStack() as stack:
        for parser in (blender_dataparser, instant_ngp_dataparser, nerfstudio_dataparser):
            stack.enter_context(mock.patch.object(parser, "load_from_json", lambda file: deepcopy(contents[file.name])))
        yield


def _read(file: Path) -> dict[str, Any]:
    meta = load_transforms(file)
    if not (meta["frames"] and all(isinstance(frame, dict) for frame in meta["frames"])):
        raise InputError(f'{file} has no list of "frames"')
    return meta


def _check(file: Path, meta: dict[str, Any]) -> None:
    """Before the parser, whose centring would spread one bad pose to all."""
    _check_numbers(str(file), meta)
    if len(meta["frames"]) < MIN_VIEWS and not file.stem.endswith(("_val", "_test")):
        raise too_few_views(file, len(meta["frames"]))
    masked = any("mask_path" in frame for frame in meta["frames"])
    for index, frame in enumerate(meta["frames"]):
        if not isinstance(frame.get("file_path"), str):
            raise InputError(f'{file}: frame {index} has no "file_path"')
        where = f"{file}: frame {index} ({frame['file_path']})"
        _check_numbers(where, frame)
        try:
            pose = np.array(frame["transform_matrix"], np.float32)
        except (KeyError, TypeError, ValueError):
            pose = np.zeros(0, np.float32)
        if pose.shape not in ((3, 4), (4, 4)):
            raise InputError(f'{where} has no "transform_matrix" of 4 x 4 numbers')
        check_pose(where, pose)
        if masked and not isinstance(frame.get("mask_path"), str):
            raise InputError(f'{where} has no "mask_path", but other frames do. Give every frame a mask, or none')


def _check_numbers(where: str, record: dict[str, Any]) -> None:
    for key in (*_POSITIVE, *_FINITE):
        try:
            value = float(record.get(key, 1))
        except (TypeError, ValueError):
            value = np.nan
        if not np.isfinite(value) or (key in _POSITIVE and value <= 0):
            raise InputError(
                f'{where}: "{key}" must be a {"positive" if key in _POSITIVE else "finite"} number, not {record[key]!r}'
            )
        if isinstance(record.get(key), str):
            record[key] = value


def _mend(finder: Finder, meta: dict[str, Any], layout: Layout) -> None:
    for frame in meta["frames"]:
        if len(frame["transform_matrix"]) == 3:
            frame["transform_matrix"].append([0, 0, 0, 1])
        frame["file_path"] = _find(finder, frame["file_path"])
        if layout == "blender-data":  # Its parser adds the ending itself.
            frame["file_path"] = frame["file_path"].removesuffix(".png")
        if "mask_path" in frame:
            frame["mask_path"] = _find(finder, frame["mask_path"])
    for key in ("train_filenames", "val_filenames", "test_filenames"):
        if key in meta:
            meta[key] = [_find(finder, name) for name in meta[key]]


def _find(finder: Finder, written: str) -> str:
    """The path as it is on disk. `.png` may be implied."""
    if any((finder.root / (written + ending)).is_file() for ending in ("", ".png")):
        return written
    found = finder.spelled(written, ("", ".png"))
    if found is None:
        return written
    return (found.relative_to(finder.root) if found.is_relative_to(finder.root) else found).as_posix()
