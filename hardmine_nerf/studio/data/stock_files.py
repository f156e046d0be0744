"""What Nerfstudio's own parsers need of a capture: the one that suits it, and files that they won't trip over.

Runs that name such a parser, and all that release 0.1.0 stored, depend on exactly which files these rules find.
"""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from hardmine_nerf.captures.not_numbers import lost_frames
from hardmine_nerf.captures.paths import Finder
from hardmine_nerf.captures.transforms.json_files import load_transforms
from hardmine_nerf.geometry.poses import check_pose

Layout = Literal["nerfstudio-data", "instant-ngp-data", "blender-data", "colmap"]

_BLENDER_FILES = tuple(f"transforms_{split}.json" for split in ("train", "val", "test"))
_COLMAP_FOLDERS = ("colmap/sparse/0", "sparse/0", "sparse")
_NUMBERS = (
    "fl_x",
    "fl_y",
    "w",
    "h",
    "camera_angle_x",
    "camera_angle_y",
    "cx",
    "cy",
    "k1",
    "k2",
    "k3",
    "k4",
    "p1",
    "p2",
)


def colmap_folder(capture: Path) -> Path | None:
    """Relative to the capture."""
    found = (
        name for name in _COLMAP_FOLDERS if any((capture / name / f"cameras.{end}").exists() for end in ("bin", "txt"))
    )
    return next(map(Path, found), None)


def detect_layout(capture: Path) -> Layout:
    """The name of the parser that reads this folder, or this transforms file."""
    file = capture if capture.is_file() else capture / "transforms.json"
    if not file.exists():
        if (capture / _BLENDER_FILES[0]).exists():
            return "blender-data"
        return "colmap"  # If there is no model either, its failure is explained.
    meta = load_transforms(file)
    own_focal = any(isinstance(frame, dict) and "fl_x" in frame for frame in meta["frames"][:1])
    is_ngp = "fl_x" not in meta or ("aabb_scale" in meta and "camera_model" not in meta)
    return "instant-ngp-data" if is_ngp and not own_focal else "nerfstudio-data"


def mended_transforms(capture: Path, layout: Layout) -> dict[str, Any]:
    """What the parser is to read in place of each file, by its name. The user's files are never written to."""
    folder = capture.parent if capture.is_file() else capture
    names = {"colmap": (), "blender-data": _BLENDER_FILES}.get(
        layout, (capture.name if capture.is_file() else "transforms.json",)
    )
    contents = {}
    for name in names:
        source = folder / name
        if layout == "blender-data" and not source.exists() and name != names[0]:  # The other split stands in.
            source = next((folder / other for other in names[:0:-1] if (folder / other).exists()), source)
        contents[name] = _mended(source, Finder(folder), layout)
    return contents


def _mended(file: Path, finder: Finder, layout: Layout) -> dict[str, Any]:
    meta = load_transforms(file)
    lost = {index: meta["frames"][index].get("file_path") for index in lost_frames(meta)}
    frames = {index: frame for index, frame in enumerate(meta["frames"]) if index not in lost}
    meta["frames"] = list(frames.values())
    for record in (meta, *meta["frames"]):
        record.update({key: float(record[key]) for key in _NUMBERS if isinstance(record.get(key), str)})
    for index, frame in frames.items():
        if len(frame["transform_matrix"]) == 3:
            frame["transform_matrix"].append([0, 0, 0, 1])
        # Before the parser, whose centring would spread one bad pose to all.
        check_pose(f"{file}: frame {index} ({frame['file_path']})", np.array(frame["transform_matrix"], np.float32))
        frame["file_path"] = _find(finder, frame["file_path"])
        if layout == "blender-data":  # Its parser adds the ending itself.
            frame["file_path"] = frame["file_path"].removesuffix(".png")
        if "mask_path" in frame:
            frame["mask_path"] = _find(finder, frame["mask_path"])
    for key in ("train_filenames", "val_filenames", "test_filenames"):
        if key in meta:
            meta[key] = [_find(finder, name) for name in meta[key] if name not in lost.values()]
    return meta


def _find(finder: Finder, written: str) -> str:
    """The path as it is on disk. `.png` may be implied."""
    if any((finder.root / (written + ending)).is_file() for ending in ("", ".png")):
        return written
    found = finder.spelled(written, ("", ".png"))
    if found is None:
        return written
    return (found.relative_to(finder.root) if found.is_relative_to(finder.root) else found).as_posix()
