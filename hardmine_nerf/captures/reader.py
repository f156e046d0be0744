"""Reads a capture in any layout. It asks no question, and writes nothing there."""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hardmine_nerf.captures.app_exports import CONVERTER_NAMES, AppExport, find_export
from hardmine_nerf.captures.colmap.reader import borrowed_points, read_colmap
from hardmine_nerf.captures.colmap.search import count_images, find_models, models_in
from hardmine_nerf.captures.paths import Finder, as_posix
from hardmine_nerf.captures.record import Capture, Frame, SparsePoints, some, with_flags
from hardmine_nerf.captures.transforms.reader import read_split_files, read_transforms
from hardmine_nerf.settings import InputError


class Folders(NamedTuple):
    """Relative to the capture. The first two are found if they are left out."""

    colmap: Path | None = None
    images: Path | None = None
    masks: Path | None = None


def read_capture(path: Path, folders: Folders | None = None, split_files: bool = False) -> Capture:
    """`path` is a folder, or a transforms file.

    Of several layouts in one folder, transforms.json is read, unless a COLMAP folder is named or `split_files` is set.
    """
    folders = folders or Folders()
    if not path.exists():
        raise InputError(f"--data {path} does not exist")
    is_file = not path.is_dir()
    if is_file and (export := find_export(path.parent, path) or find_export(path.parent)) and export.poses == path:
        raise _needs_converting(path, export)
    if is_file and path.suffix.lower() != ".json":
        raise InputError(
            f"--data {path} is neither a capture's folder nor a transforms file. For a video or a zip, "
            "run `hardmine-nerf capture` first"
        )
    root = path if path.is_dir() else path.parent
    for flag, folder in folders._asdict().items():
        if folder and not (root / folder).is_dir():
            raise InputError(f"--{flag}-path: {root / folder} is no folder")
    try:
        capture = _read_poses(path, root, folders, split_files)
    except OSError as error:
        raise InputError(f"{error.filename or path} can't be read: {error.strerror}") from error
    if folders.masks:
        _add_masks(capture, root / folders.masks)
    elif (root / "masks").is_dir() and not any(frame.masks for frame in capture.frames):
        capture.warnings.append(f"{root / 'masks'} is not used. To use it, {with_flags('--masks-path masks')}")
    return capture


def _read_poses(path: Path, root: Path, folders: Folders, split_files: bool) -> Capture:
    models = models_in(root / folders.colmap) if folders.colmap else find_models(root)
    file = root / "transforms.json" if path.is_dir() else path
    if not (folders.colmap or folders.images) and (file.exists() or (root / "transforms_train.json").exists()):
        capture = read_transforms(file) if file.exists() and not split_files else read_split_files(root)
        if models:
            capture.read_points = partial(_with_tracks, capture.read_points, models, capture.frames)
        # The first model is the file's source, of which someone may have chosen to keep a part.
        _name_larger_model(capture, root, models[1:])
        return capture
    if not models:
        if folders.colmap or folders.images:
            raise InputError(f"{root / (folders.colmap or '')} holds no COLMAP model, which its flags are for")
        if export := find_export(root):
            raise _needs_converting(path, export)
        raise InputError(
            f"--data {path} holds no transforms.json, transforms_train.json or COLMAP model. "
            "To get poses for plain photos or a video, run `hardmine-nerf capture` first."
        )
    chosen = _largest(models)
    capture = read_colmap(root, chosen, folders.images and root / folders.images)
    _name_larger_model(capture, root, [each for each in models_in(chosen.parent) if each != chosen])
    if chosen != models[0]:
        capture.warnings.append(
            f"COLMAP made {len(models)} models, and {chosen} is taken, as it has the most photos. "
            f"For the first, {_choosing(root, models[0])}"
        )
    return capture


def _needs_converting(path: Path, export: AppExport) -> InputError:
    source = shlex.quote(str(path if path.is_dir() or not export.photo_folder else path.parent))
    return InputError(
        f"--data {path} is an export of {export.app}. Convert it first, with `hardmine-nerf capture {source} "
        f"--output-dir FOLDER` or with `ns-process-data {CONVERTER_NAMES[export.app]}`"
    )


def _largest(models: list[Path]) -> Path:
    return max(models, key=count_images) if len(models) > 1 else models[0]


def _choosing(root: Path, model: Path) -> str:
    return with_flags(f"--colmap-path {shlex.quote(os.path.relpath(model, root))}")


def _name_larger_model(capture: Capture, root: Path, others: list[Path]) -> None:
    if others and (count := count_images(larger := _largest(others))) > len(capture.frames):
        capture.warnings.append(
            f"{capture.source} has {len(capture.frames)} photos, but the COLMAP model {larger} has {count}. "
            f"To train on that, {_choosing(root, larger)}"
        )


def _with_tracks(
    read_stated: Callable[[], SparsePoints | None], models: list[Path], frames: list[Frame]
) -> SparsePoints | None:
    """A PLY file has no tracks, so the model that it was exported from serves better. An edited one stands."""
    stated = read_stated()
    for model in models:
        with suppress(InputError):  # The capture doesn't name the model, and is whole without it.
            points = borrowed_points(model, frames)
            if points and (stated is None or len(stated.positions) == len(points.positions)):
                return points
    return stated


def _add_masks(capture: Capture, folder: Path) -> None:
    """COLMAP names a mask after its photo with .png added, and Nerfstudio with .png for the ending."""
    finder = Finder(folder)
    for index, frame in enumerate(capture.frames):
        name = as_posix(frame.name).with_name(frame.image.name) if frame.images else None
        if name and (mask := finder.file(f"{name}.png") or finder.image(str(name))):
            capture.frames[index] = frame._replace(masks={1: mask})
    if not any(frame.masks for frame in capture.frames):
        names = [frame.name for frame in capture.frames]
        raise InputError(f"--masks-path: {folder} has no mask named after a photo, as {some(names, 2)}")
