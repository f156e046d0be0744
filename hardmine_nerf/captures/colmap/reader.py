"""Reads a COLMAP model and finds its photos."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from hardmine_nerf.captures.cameras import Camera, make_camera
from hardmine_nerf.captures.colmap.files import ColmapCamera, Model, model_ending, read_model, text_rows
from hardmine_nerf.captures.colmap.points import read_colmap_points
from hardmine_nerf.captures.not_numbers import are_few, left_out_warning
from hardmine_nerf.captures.paths import Finder, as_posix
from hardmine_nerf.captures.record import Capture, Frame, SparsePoints, poses_of
from hardmine_nerf.captures.splits import listed_frames
from hardmine_nerf.geometry.poses import fit_similarity, rigid_pose
from hardmine_nerf.settings import InputError

_LISTS = (("train", "train"), ("val", "validation"), ("val", "val"), ("test", "test"))


def read_colmap(root: Path, folder: Path, photos: Path | None) -> Capture:
    """`folder` holds the model. Left out, `photos` is the first usual folder that has its images."""
    model = read_model(folder)
    frames, names = posed_frames(folder, model), {image.id: image.name for image in model.images}
    photos = photos or max(_photo_folders(root, folder), key=lambda each: _has_photos(each, names.values()))
    finder, beside = Finder(photos), Finder(photos.parent)
    for index, frame in enumerate(frames):
        copies = beside.copies(f"{photos.name}/{frame.name}", photos.name, flat=False, exact=True)
        original = copies.get(1) or finder.image(frame.name)
        frames[index] = frame._replace(images={**copies, 1: original} if original else copies)
    keypoints = {image.name: (image.keypoints["point_id"], image.keypoints["xy"]) for image in model.images}
    capture = Capture(folder, "COLMAP", frames, read_points=lambda: read_colmap_points(folder, names, keypoints))
    capture.not_numbers = list(lost_images(model).values())
    capture.warnings += left_out_warning(folder, capture.not_numbers)
    for split, stem in _LISTS:
        if (file := root / f"{stem}_list.txt").is_file():
            capture.splits[split] = listed_frames(str(file), [line for _, line in text_rows(file)], capture, finder)
    return capture


def borrowed_points(folder: Path, frames: list[Frame]) -> SparsePoints | None:
    """The points of the model that a transforms file was made from, in that file's frame. None if it is another."""
    model = read_model(folder)
    ours = {as_posix(frame.name).name: frame for frame in frames}
    shared = [each for each in posed_frames(folder, model) if as_posix(each.name).name in ours]
    twins = {each.name: ours[as_posix(each.name).name] for each in shared}
    moved = fit_similarity(poses_of(shared), poses_of([twins[each.name] for each in shared]))
    if moved is None or len(ours) < len({frame.name for frame in frames}):
        return None
    names = {image.id: twins[image.name].name for image in model.images if image.name in twins}
    points = read_colmap_points(folder, names, {})
    return points and points._replace(positions=moved.points(points.positions))


def posed_frames(folder: Path, model: Model) -> list[Frame]:
    """Without photos, and in the order of the images' ids, which Nerfstudio's parser splits them by."""
    ending, frames, cameras = model_ending(folder), [], {}
    if not model.images:
        raise InputError(f"{folder / f'images{ending}'} has no images: COLMAP found no poses")
    lost = lost_images(model)
    for image in (each for each in model.images if each.id not in lost):
        where = f"{folder / f'images{ending}'}: image {image.id} ({image.name})"
        if image.camera_id not in cameras:
            label = f"{folder / f'cameras{ending}'}: camera {image.camera_id}"
            cameras[image.camera_id] = _camera(label, model.cameras[image.camera_id])
        pose = rigid_pose(where, _camera_to_world(image.world_to_camera))
        frames.append(Frame(image.name, pose, cameras[image.camera_id], {}))
    return frames


def lost_images(model: Model) -> dict[int, str]:
    """The names of those to leave out, by their ids."""
    numbers = ((each, [*each.world_to_camera, *model.cameras[each.camera_id].params.values()]) for each in model.images)
    lost = {image.id: image.name for image, own in numbers if not np.isfinite(own).all()}
    return lost if are_few(len(lost), len(model.images)) else {}


def _camera_to_world(world_to_camera: np.ndarray) -> np.ndarray:
    """In OpenGL's camera axes. Zeros if the quaternion is no rotation."""
    from scipy.spatial.transform import Rotation

    quaternion, translation = world_to_camera[:4], world_to_camera[4:]
    if not 1e-6 < np.abs(quaternion).max() < 1e6:
        return np.zeros((3, 4))
    rotation = Rotation.from_quat(np.roll(quaternion, -1)).as_matrix().T
    with np.errstate(all="ignore"):
        return np.c_[rotation, -rotation @ translation] * (1, -1, -1, 1)


def _camera(where: str, camera: ColmapCamera) -> Camera:
    (width, height), focal = camera.size, camera.params.get("f", 0)
    values = {"fl_x": focal, "fl_y": focal, **camera.params}
    if camera.model == "EQUIRECTANGULAR":
        values = {"fl_x": width / 2, "fl_y": height, "cx": width / 2, "cy": height / 2}
    return make_camera(where, camera.model, camera.size, values)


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
