"""Reads transforms files: those of ns-process-data, of Instant-NGP, and Blender's one for each split."""

from functools import partial
from pathlib import Path

import numpy as np

from hardmine_nerf.captures.images import Size, stored_size
from hardmine_nerf.captures.not_numbers import left_out_warning
from hardmine_nerf.captures.paths import MAX_PATH, Finder, have_distinct_names
from hardmine_nerf.captures.ply import read_ply
from hardmine_nerf.captures.record import (
    Capture,
    Copies,
    Frame,
    Layout,
    SparsePoints,
    check_frame_count,
    poses_of,
    some,
)
from hardmine_nerf.captures.splits import SPLITS, listed_frames
from hardmine_nerf.captures.transforms.intrinsics import foreign_keys, frame_camera
from hardmine_nerf.captures.transforms.schema import TransformsFile, read_checked
from hardmine_nerf.geometry.poses import rigid_pose
from hardmine_nerf.settings import InputError

_UNSTATED_TRANSFORM = np.array([[0.0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]])
"""What ns-process-data applied to COLMAP's poses before it began to say so."""


def read_transforms(file: Path) -> Capture:
    return _read(file, read_checked(file))


def _read(file: Path, meta: TransformsFile) -> Capture:
    if not meta.frames:
        raise InputError(f'{file} has no list of "frames"')
    finder = Finder(file.parent)
    capture = _capture(file, meta, finder)
    for split in SPLITS:
        if (names := getattr(meta, f"{split}_filenames")) is not None:
            capture.splits[split] = listed_frames(f'{file}: "{split}_filenames"', names, capture, finder)
    return capture


def read_split_files(folder: Path) -> Capture:
    train = read_checked(folder / "transforms_train.json")
    capture = _read(folder / "transforms_train.json", train)
    capture.layout, capture.splits = "Blender", {"train": list(range(len(capture.frames)))}
    for split in SPLITS[1:]:
        if (file := folder / f"transforms_{split}.json").exists():
            meta = read_checked(file)
            if not any(entry.stated() for entry in (meta, *meta.frames)):  # Poses alone, for the same camera.
                meta = meta.model_copy(update=train.stated())
            frames, warnings = _frames(file, meta, Finder(folder))
            capture.splits[split] = list(range(len(capture.frames), len(capture.frames) + len(frames)))
            capture.frames += frames
            capture.warnings += warnings
            capture.not_numbers += meta.not_numbers
    check_frame_count(folder, len(capture.frames))
    return capture


def _capture(file: Path, meta: TransformsFile, finder: Finder) -> Capture:
    frames, warnings = _frames(file, meta, finder)
    capture = Capture(file, _layout(meta), frames, warnings=warnings, orientation=meta.orientation_override)
    capture.applied_scale, capture.aabb_scale = meta.applied_scale or 1.0, meta.aabb_scale or 1.0
    capture.depth_unit, capture.not_numbers = meta.integer_depth_scale, list(meta.not_numbers)
    if meta.applied_transform is not None:
        capture.applied_transform = np.array(meta.applied_transform)[:3]
        rigid_pose(f'{file}: "applied_transform"', np.array(meta.applied_transform))
    elif capture.layout == "Nerfstudio" and (file.parent / "colmap/sparse/0").exists():
        capture.applied_transform = _UNSTATED_TRANSFORM
    if meta.ply_file_path:
        if cloud := finder.file(meta.ply_file_path):
            capture.read_points = partial(_stated_points, cloud, warnings)
        else:
            warnings.append(
                f'{file}: "ply_file_path" names {meta.ply_file_path}, which does not exist. Its points would help to '
                "find the surfaces: put it back, or remove the key"
            )
    return capture


def _stated_points(file: Path, warnings: list[str]) -> SparsePoints | None:
    """They are in the poses' frame already: ns-process-data applies its transform to both."""
    try:
        return read_ply(file)
    except InputError as error:  # The capture is whole without them.
        warnings.append(f"{error}. Training goes on without points. To have them, copy or export the file again")
        return None


def _layout(meta: TransformsFile) -> Layout:
    """It decides the order of the frames, and with that the views held back, as Nerfstudio's parsers have them."""
    if meta.frames[0].fl_x:
        return "Nerfstudio"
    return "Instant-NGP" if not meta.fl_x or (meta.aabb_scale and not meta.camera_model) else "Nerfstudio"


def _frames(file: Path, meta: TransformsFile, finder: Finder) -> tuple[list[Frame], list[str]]:
    top, unused, frames = meta.stated(), foreign_keys(meta), []
    whole = not file.stem.endswith(SPLITS)  # Another split's photos may have the same names.
    flat = whole and have_distinct_names([entry.file_path for entry in meta.frames])
    flat_masks = whole and have_distinct_names([entry.mask_path for entry in meta.frames if entry.mask_path])
    photos = [finder.copies(entry.file_path, "images", flat) for entry in meta.frames]
    no_depths = []
    any_photo = next(filter(None, photos), {})
    for index, (entry, images) in enumerate(zip(meta.frames, photos, strict=True)):
        where = meta.label(file, index)
        pose = rigid_pose(f'{where}: "transform_matrix"', np.array(entry.transform_matrix))
        keys = top, entry.stated()
        camera, ignored = frame_camera(where, *keys, partial(_original_size, images or any_photo, keys))
        unused |= ignored | foreign_keys(entry)
        frame = Frame(entry.file_path, pose, camera, images)
        if entry.mask_path:
            frame = frame._replace(masks=finder.copies(entry.mask_path, "masks", flat_masks))
            # Under another ending, the search may have come to the photo itself.
            mistaken = frame.masks == images and entry.mask_path != entry.file_path
            if images and (mistaken or not frame.masks):
                raise InputError(f'{where}: "mask_path" names {entry.mask_path}, which does not exist')
        if depth := entry.depth_file_path or entry.depth_path:
            frame = frame._replace(depth=_depth_map(finder, depth, images))
            no_depths += [depth] if images and not frame.depth else []
        marks = finder.listing(frame.image.parent).get(f"dynamic_mask_{frame.image.stem}.png".casefold())
        frames.append(frame._replace(dynamic_mask=frame.image.parent / marks[0]) if images and marks else frame)
    warnings = _check_handedness(file, meta, frames) + left_out_warning(file, meta.not_numbers)
    if no_depths:
        warnings.append(f"{file} names depth maps that do not exist, so their photos have none: {some(no_depths)}")
    if unused:
        keys_named = some([f'"{key[:40]}"' for key in sorted(unused)], 12)
        warnings.append(
            f"{file}: {keys_named} may change the rays, but can't be used here. Describe the camera with "
            '"camera_model", "fl_x", "fl_y", "cx", "cy" and that model\'s terms, or remove what does not apply'
        )
    return frames, warnings


def _depth_map(finder: Finder, written: str, images: Copies) -> Path | None:
    """It may have its photo's name, which a search in the folders above must not take for it."""
    found = finder.file(written, ("", ".png", ".npy")) if len(written) <= MAX_PATH else None
    return None if found in images.values() else found


def _original_size(copies: Copies, keys: tuple[dict, ...]) -> Size:
    """In a file with no photo at all, any size that suits the focal length will do: no ray is made."""
    if not copies:
        side = round(min(max(1.0, *(each.get(key, 1) for each in keys for key in ("fl_x", "fl_y"))), 1e4))
        return side, side
    width, height = stored_size(copies[min(copies)])
    return width * min(copies), height * min(copies)


def _check_handedness(file: Path, meta: TransformsFile, frames: list[Frame]) -> list[str]:
    (mirrored,) = (np.linalg.det(poses_of(frames)[..., :3]) < 0).nonzero()
    axes = "Its first three columns must be the camera's right, up and backward directions"
    if 0 < len(mirrored) < len(frames):
        where = meta.label(file, mirrored[0])
        raise InputError(f'{where}: "transform_matrix" is mirrored, unlike that of other frames. {axes}')
    if len(mirrored):  # A left-handed world, as game engines have, trains well.
        return [f'{file}: "transform_matrix" is mirrored in every frame, so the scene is mirrored or wrong. {axes}']
    return []
