"""Reads a COLMAP model and finds its photos."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from hardmine_nerf.captures.cameras import SPECIAL_CASES, TERMS, Camera, make_camera
from hardmine_nerf.captures.colmap.files import model_ending, read_model, text_rows
from hardmine_nerf.captures.colmap.points import Keypoints, read_colmap_points
from hardmine_nerf.captures.paths import Finder, as_posix
from hardmine_nerf.captures.record import Capture, Frame, SparsePoints, poses_of
from hardmine_nerf.captures.splits import listed_frames
from hardmine_nerf.geometry.poses import fit_similarity, rigid_pose
from hardmine_nerf.settings import InputError

_LISTS = (("train", "train"), ("val", "validation"), ("val", "val"), ("test", "test"))
_OUR_NAMES = {"fx": "fl_x", "fy": "fl_y", "k": "k1"}
_KEYPOINTS_KEPT = 24


def read_colmap(root: Path, folder: Path, photos: Path | None) -> Capture:
    """`folder` holds the model. Left out, `photos` is the first usual folder that has its images."""
    model, names = read_model(folder)
    frames = _frames(folder, model, names)
    photos = photos or max(_photo_folders(root, folder), key=lambda each: _has_photos(each, names.values()))
    finder, beside = Finder(photos), Finder(photos.parent)
    for index, frame in enumerate(frames):
        copies = beside.copies(f"{photos.name}/{frame.name}", photos.name, flat=False, exact=True)
        original = copies.get(1) or finder.image(frame.name)
        frames[index] = frame._replace(images={**copies, 1: original} if original else copies)
    keypoints = _keypoints(model, names)
    capture = Capture(folder, "COLMAP", frames, read_points=lambda: read_colmap_points(folder, names, keypoints))
    for split, stem in _LISTS:
        if (file := root / f"{stem}_list.txt").is_file():
            capture.splits[split] = listed_frames(str(file), [line for _, line in text_rows(file)], capture, finder)
    return capture


def borrowed_points(folder: Path, frames: list[Frame]) -> SparsePoints | None:
    """The points of the model that a transforms file was made from, in that file's frame. None if it is another."""
    model, names = read_model(folder)
    ours = {as_posix(frame.name).name: frame for frame in frames}
    shared = [each for each in _frames(folder, model, names) if as_posix(each.name).name in ours]
    twins = {each.name: ours[as_posix(each.name).name] for each in shared}
    moved = fit_similarity(poses_of(shared), poses_of([twins[each.name] for each in shared]))
    if moved is None or len(ours) < len({frame.name for frame in frames}):
        return None
    points = read_colmap_points(folder, {key: twins[name].name for key, name in names.items() if name in twins}, {})
    return points and points._replace(positions=moved.points(points.positions))


def _frames(folder: Path, model: Any, names: dict[int, str]) -> list[Frame]:
    """In the order of the images' numbers, which Nerfstudio's parser splits them by."""
    ending, frames, cameras = model_ending(folder), [], {}
    if not names:
        raise InputError(f"{folder / f'images{ending}'} has no images: COLMAP found no poses")
    for key in sorted(names):
        image = model.images[key]
        where = f"{folder / f'images{ending}'}: image {key} ({names[key]})"
        if image.camera_id not in cameras:
            label = f"{folder / f'cameras{ending}'}: camera {image.camera_id}"
            cameras[image.camera_id] = _camera(label, model.cameras[image.camera_id])
        world_to_camera = image.cam_from_world()
        quaternion = world_to_camera.rotation.quat
        pose = np.zeros((3, 4))
        if 1e-6 < np.abs(quaternion).max() < 1e6:
            world_to_camera.rotation.quat = quaternion / np.linalg.norm(quaternion)
            pose = world_to_camera.inverse().matrix() * (1, -1, -1, 1)
        frames.append(Frame(names[key], rigid_pose(where, pose), cameras[image.camera_id], {}))
    return frames


def _camera(where: str, camera: Any) -> Camera:
    model, size = camera.model.name, (camera.width, camera.height)
    if model not in {**TERMS, **SPECIAL_CASES}:
        raise InputError(f"{where} has the model {model}, which is unknown here. Run colmap image_undistorter")
    keys = [_OUR_NAMES.get(key, key) for key in camera.params_info.replace(" ", "").split(",")]
    values = dict(zip(keys, camera.params.tolist(), strict=True))
    if model == "EQUIRECTANGULAR":
        values = {"fl_x": size[0] / 2, "fl_y": size[1], "cx": size[0] / 2, "cy": size[1] / 2}
    return make_camera(where, model, size, {"fl_x": values.get("f", 0), "fl_y": values.get("f", 0), **values})


def _photo_folders(root: Path, model: Path) -> list[Path]:
    """Gaussian splatting's convert.py keeps the model of `input` in `distorted`, and undistorts into `images`."""
    names = ("input", "images") if "distorted" in model.parts[-3:] else ("images", "input")
    above = Path(os.path.abspath(model)).parents[:2]
    homes = [model.parent, root] if "dense" in model.parts[-3:] else [root]
    others = sorted(each for each in root.iterdir() if each.is_dir() and not _is_derived(each.name))
    # The last are for a --data that names the model's own folder.
    return [*(home / name for home in homes for name in names), root, *others, *(each / "images" for each in above)]


def _is_derived(folder: str) -> bool:
    return any(word in folder.lower() for word in ("mask", "depth", "normal", "images_"))


def _has_photos(photos: Path, names: Iterable[str]) -> bool:
    """Whether the folder, or a downscaled one beside it, has any of the first few photos."""
    finder, beside, first = Finder(photos), Finder(photos.parent), list(names)[:50]
    return any(finder.image(name) or beside.copies(f"{photos.name}/{name}", "", False, exact=True) for name in first)


def _keypoints(model: Any, names: dict[int, str]) -> Keypoints:
    found = {}
    for key, name in names.items():
        image = model.images[key]
        matched = image.get_observation_point2D_idxs()
        kept = [image.point2D(index) for index in matched[:: len(matched) // _KEYPOINTS_KEPT + 1]]
        ids = np.array([each.point3D_id for each in kept], np.uint64).astype(np.int64)
        found[name] = ids, np.array([each.xy for each in kept]).reshape(-1, 2)
    return found
