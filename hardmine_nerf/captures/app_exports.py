"""Recognises the exports of apps that have found poses already. `hardmine-nerf capture` converts them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from natsort import natsorted

App = Literal["Polycam", "Record3D", "Metashape", "RealityCapture", "OpenDroneMap"]
CONVERTER_NAMES = {**{app: app.lower() for app in get_args(App)}, "OpenDroneMap": "odm"}
"""Those of `ns-process-data`."""
_HEAD_BYTES = 1 << 14
_UNDISTORTED_BORDER = 15
_MOST_WRAPPERS = 3


class AppExport(NamedTuple):
    app: App
    root: Path
    poses: Path
    """The file that holds them, or Polycam's folder of one for each photo."""
    photo_folder: Path | None = None
    """None if the app leaves the photos wherever the user has them."""

    @property
    def photos(self) -> list[Path]:
        return _entries(self.photo_folder) if self.photo_folder else []

    @property
    def depth_maps(self) -> list[Path]:
        return _entries(self.root / "depth") if self.app in ("Polycam", "Record3D") else []

    @property
    def cloud(self) -> Path | None:
        """The PLY file beside a file of cameras, if there is just one, or one of its name."""
        clouds = [each for each in _entries(self.poses.parent) if each.suffix.lower() == ".ply"]
        clouds = [each for each in clouds if each.stem == self.poses.stem] or clouds
        return clouds[0] if len(clouds) == 1 and self.photo_folder is None else None

    @property
    def border(self) -> int:
        """The pixels to crop, as undistortion has left them black."""
        return _UNDISTORTED_BORDER if self.poses.name == "corrected_cameras" else 0

    def files(self) -> list[Path]:
        """Those that are read, besides the photos."""
        poses = _entries(self.poses) if self.poses.is_dir() else [self.poses]
        return [*poses, *self.depth_maps, *filter(None, [self.cloud])]


def find_export(folder: Path, named: Path | None = None) -> AppExport | None:
    """Also within a lone folder, as a zip often has. `named` is the file of cameras, if the user has chosen one."""
    if named:
        return _camera_file(folder, named)
    for _ in range(_MOST_WRAPPERS):
        if found := next(_exports_at(folder), None):
            return found
        within = _entries(folder)
        if len(within) != 1 or not within[0].is_dir():
            break
        folder = within[0]
    return None


def _exports_at(root: Path) -> Iterator[AppExport]:
    for keyframes in (root / "keyframes", *([root] if root.name == "keyframes" else [])):
        for kind in ("corrected_", ""):
            cameras, images = keyframes / f"{kind}cameras", keyframes / f"{kind}images"
            if _entries(cameras) and _entries(images):
                yield AppExport("Polycam", keyframes, cameras, images)
    for metadata, photos in (("metadata.json", "rgb"), ("metadata", "rgbd")):
        if (root / metadata).is_file() and (root / photos).is_dir():
            yield AppExport("Record3D", root, root / metadata, root / photos)
    if (root / "cameras.json").is_file() and (root / "images").is_dir():
        for poses in (root / "opensfm/reconstruction.json", root / "odm_report/shots.geojson"):
            if poses.is_file():
                yield AppExport("OpenDroneMap", root, poses, root / "images")
    entries = _entries(root)
    nested = (file for entry in entries if not entry.suffix for file in _entries(entry))
    yield from filter(None, (_camera_file(root, file) for file in (*entries, *nested)))


def _camera_file(root: Path, file: Path) -> AppExport | None:
    if file.suffix.lower() not in (".xml", ".csv") or not file.is_file():
        return None
    with suppress(OSError), file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
        if b"<document" in head and b"<chunk" in head and b"<sensors" in head:
            return AppExport("Metashape", root, file)
        if b"#name" in head[:8] and (b"heading" in head or b"yaw" in head) and b"px" in head:
            return AppExport("RealityCapture", root, file)
    return None


def _entries(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in natsorted(os.listdir(folder)) if name[0] != "." and name != "__MACOSX"]
    except OSError:
        return []
