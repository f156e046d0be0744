"""Runs Nerfstudio's converters on an app's export. Where one trips over real files, it is given a mended copy.

Each imports its converter only when it runs, so that plain footage never waits for Nerfstudio.
"""

import csv
import io
import json
import math
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from hardmine_nerf.captures.app_exports import App, AppExport
from hardmine_nerf.settings import InputError

Copies = dict[Path, Path]
"""The copy of each of the export's photos."""
_NEW_COLUMNS = {"yaw": "heading", "f_35mm": "f", "px_norm": "px", "py_norm": "py"}
"""RealityCapture's, since it became RealityScan."""


def convert_export(export: AppExport, copies: Copies, folder: Path) -> Path:
    """Gives a transforms file in `folder` that names the copies. Its cameras may still have the originals' size."""
    try:
        with redirect_stdout(io.StringIO()):
            meta = _CONVERTERS[export.app](export, copies, folder)
    except Exception as error:  # They check nothing, and so can raise anything.
        raise InputError(f"Nerfstudio's converter can't read it ({type(error).__name__}: {error})") from error
    return _write(folder / "converted.json", meta)


def _polycam(export: AppExport, copies: Copies, folder: Path) -> dict[str, Any]:
    from nerfstudio.process_data.polycam_utils import polycam_to_json

    polycam_to_json(list(copies), [], None, export.poses, folder, -math.inf, export.border)
    meta = _result(folder)
    for frame, copy in zip(meta["frames"], copies.values(), strict=True):
        frame["file_path"] = str(copy)
    return meta


def _record3d(export: AppExport, copies: Copies, folder: Path) -> dict[str, Any]:
    from nerfstudio.process_data.record3d_utils import record3d_to_json

    metadata = json.loads(export.poses.read_bytes())
    poses = np.array(metadata["poses"], float)
    sound = np.isfinite(poses).all(1) & poses[:, :4].any(1)
    poses[~sound] = (0, 0, 0, 1, np.nan, np.nan, np.nan)  # One quaternion that is no rotation would stop it.
    posed = {int(photo.stem): copy for photo, copy in copies.items() if photo.stem.isdecimal()}
    posed = {index: copy for index, copy in posed.items() if index < len(poses)}
    mended = _write(
        folder / "metadata.json", {**metadata, "poses": poses.tolist(), "K": list(map(float, metadata["K"]))}
    )
    record3d_to_json(list(posed.values()), mended, folder, np.array(list(posed), int))
    meta: dict[str, Any] = _result(folder) | {"camera_model": "OPENCV", "orientation_override": "none"}
    for frame in meta["frames"]:  # ARKit's y is up.
        frame["transform_matrix"] = [frame["transform_matrix"][row] for row in (2, 0, 1, 3)]
    return meta


def _metashape(export: AppExport, copies: Copies, folder: Path) -> dict[str, Any]:
    from nerfstudio.process_data.metashape_utils import metashape_to_json

    metashape_to_json(_by_name(copies), export.poses, folder, export.cloud)
    return _result(folder)


def _realitycapture(export: AppExport, copies: Copies, folder: Path) -> dict[str, Any]:
    from nerfstudio.process_data.realitycapture_utils import realitycapture_to_json

    header, *rows = filter(None, csv.reader(export.poses.read_text("utf-8-sig").splitlines()))
    with (folder / "cameras.csv").open("w", encoding="utf8", newline="") as mended:
        csv.writer(mended).writerow(_NEW_COLUMNS.get(column.strip(), column.strip()) for column in header)
        for name, *cells in rows:
            numbers = [*map(_number, cells), *[math.nan] * len(header)][: len(header) - 1]
            csv.writer(mended).writerow([name.replace("\\", "/").rpartition("/")[2], *numbers])
    realitycapture_to_json(_by_name(copies), folder / "cameras.csv", export.cloud, folder)
    return _result(folder)


def _opendronemap(export: AppExport, copies: Copies, folder: Path) -> dict[str, Any]:
    from nerfstudio.process_data.odm_utils import cameras2nerfds

    cameras = json.loads((export.root / "cameras.json").read_bytes())
    for camera in cameras.values():
        side = max(camera["width"], camera["height"])
        # The converter takes the principal point to be in pixels. OpenSfM's unit is the longer side.
        camera.update({key: camera.get(key, 0) * side + 0.5 for key in ("c_x", "c_y")})
        if camera["projection_type"] in ("spherical", "equirectangular"):
            camera.update(focal_x=camera["width"] / 2 / side, focal_y=camera["height"] / side)
    reconstruction = export.root / "opensfm/reconstruction.json"
    cameras2nerfds(_by_name(copies), _write(folder / "cameras.json", cameras), export.poses, reconstruction, folder)
    meta: dict[str, Any] = _result(folder) | {"orientation_override": "none"}
    if not reconstruction.exists():  # From the report's shots, it leaves the cameras in OpenCV's axes.
        for frame in meta["frames"]:
            frame["transform_matrix"] = (np.array(frame["transform_matrix"]) * (1, -1, -1, 1)).tolist()
    return meta


_CONVERTERS: dict[App, Callable[[AppExport, Copies, Path], dict[str, Any]]] = {
    "Polycam": _polycam,
    "Record3D": _record3d,
    "Metashape": _metashape,
    "RealityCapture": _realitycapture,
    "OpenDroneMap": _opendronemap,
}


def _by_name(copies: Copies) -> dict[str, Path]:
    """With and without the ending. Namesakes are left out, as either could have the other's pose."""
    named = [(name, copy) for photo, copy in copies.items() for name in (photo.name, photo.stem)]
    counts = Counter(name for name, _ in named)
    return {name: copy for name, copy in named if counts[name] == 1}


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan


def _result(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "transforms.json").read_bytes())


def _write(file: Path, contents: Any) -> Path:
    file.write_text(json.dumps(contents))
    return file
